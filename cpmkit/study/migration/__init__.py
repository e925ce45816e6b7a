"""What elements take along to another problem, also those that come back."""
