"""Simulated chains, served over their real protocols."""
