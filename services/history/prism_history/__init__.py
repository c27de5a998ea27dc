"""`prism history`: gets the past of wallets that were added with a start."""
