"""Which subsets of elements are allowed: one problem a file."""
