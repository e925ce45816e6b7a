"""TOML files into problems, oracles, learners, studies and experiments. Nothing here prints."""
