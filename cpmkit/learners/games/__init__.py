"""Learners for finite games of partial monitoring."""
