"""Follows a chain and publishes its blocks to the raw topic."""
