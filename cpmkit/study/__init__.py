"""Durable studies."""
