"""Drops the partitions that have passed a limit."""
