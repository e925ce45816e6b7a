"""Where a simulation's outcomes and situations come from."""
