"""The cpmkit command."""
