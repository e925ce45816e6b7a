"""Learners, one a file. They know a problem only through its oracle."""
