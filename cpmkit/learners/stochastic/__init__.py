"""Learners for outcomes that vary around fixed means."""
