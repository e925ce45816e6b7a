"""Pictures of regret, matchings and routes."""
