"""An EVM chain's source: newHeads or polling, blocks with receipts, and reorgs."""
