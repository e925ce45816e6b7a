"""The abstractions that everything else is written against."""
