"""Figures over seeds, and tables of them."""
