"""Checks the tables against the manifests, and says how far they are complete and final."""
