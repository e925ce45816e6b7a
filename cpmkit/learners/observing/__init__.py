"""Learners that explore by passes over an observer set."""
