"""Promises that hold over many rounds, a rule a file."""
