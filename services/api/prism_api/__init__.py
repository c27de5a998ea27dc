"""Serves the tables over HTTP."""
