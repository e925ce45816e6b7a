"""Solvers for the problems, each imported only when it is used."""
