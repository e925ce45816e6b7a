"""Learners for outcomes that vary around means, which may drift or jump."""
