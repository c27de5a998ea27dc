"""Fills the heights that decoders lack: their history, and any hole."""
