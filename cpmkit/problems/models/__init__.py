"""A user's own model or function as a problem."""
