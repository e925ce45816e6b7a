"""Environments, simulations, comparisons and plots."""
