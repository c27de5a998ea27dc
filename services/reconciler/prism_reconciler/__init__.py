"""`prism reconciler`: holds the ledger against the balances that nodes give."""
