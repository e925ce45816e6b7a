"""What a log, or a live control, says of a policy."""
