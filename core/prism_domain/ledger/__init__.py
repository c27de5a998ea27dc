"""Rows as clients see them: the API serves them, and events carry them."""
