"""Copies each topic into its table, and checks the tables against the manifests."""
