"""Watched wallets' money: payments, entries, and the balances that they are checked against."""
