"""Oracles and learners as plain data, and files that hold them."""
