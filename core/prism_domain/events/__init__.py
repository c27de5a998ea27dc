"""Turns the log of block events into events, and keeps them."""
