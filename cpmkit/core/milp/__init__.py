"""Linear formulations of problems, and exact answers about them."""
