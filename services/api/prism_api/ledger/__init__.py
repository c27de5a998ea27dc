"""Watched wallets' entries, balances and statements, on every chain."""
