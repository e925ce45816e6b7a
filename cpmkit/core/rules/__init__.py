"""The one mechanism behind all rules: each prices elements for the oracle, and may veto an action."""
