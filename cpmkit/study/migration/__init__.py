"""Going on with another problem."""
