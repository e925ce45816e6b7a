"""The default learner: its guess at the means, and what it measures."""
