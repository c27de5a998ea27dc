"""How often FOLLOW=wallets asks a node. `prism doctor` reckons a month's calls from these."""

SOLANA_STRIDE_SECONDS = 5
"""Between two stored blocks while no wallet moves. Each costs a getSlot and two headers."""

SOLANA_POLL_SECONDS = 3
"""Between two readings of all balances, where the node takes no subscriptions."""

STRIDES_TO_A_FINALITY_LOOK = 2
"""On an EVM chain, where EVM_STRIDE_SECONDS sets their length."""

WALLETS_IN_A_LOG_FILTER = 500
