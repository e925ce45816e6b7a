"""What is known of the mean outcomes. A belief only infers."""
