"""Splits the raw topics into one topic for each kind of record."""
