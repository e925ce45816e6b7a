"""Users' files into problems and tables."""
