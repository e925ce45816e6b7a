"""Learners that assume nothing of how outcomes arise."""
