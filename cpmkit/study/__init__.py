"""Saved state and durable studies."""
