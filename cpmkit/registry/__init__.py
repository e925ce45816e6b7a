"""Plugin hooks, plugin loading and make_oracle."""
