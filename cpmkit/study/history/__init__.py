"""What happened in a study, as it is stored and as it is shown."""
