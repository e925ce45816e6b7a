"""Rebuilding the learner of any moment from a study's history."""
