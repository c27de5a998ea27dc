"""Asks an endpoint for balances, as the reconciler would. Blocks are indexed without them."""

from prism_nodes.errors import HttpError, RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_balances import MOST_IN_A_CALL, Asked, EvmBalances
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_balances import TOKEN_PROGRAMS, list_token_accounts, read_accounts
from prism_ops.doctor.endpoints import trying
from prism_ops.doctor.findings import Notes
from prism_runtime.logs import describe

# It owns no token account, so its listing is short.
SOLANA_WALLET = "9xPrismDoctor1111111111111111111111111111111"
# More than the reconciler asks for singly, so the size of an answer tells how it was got.
_EVM_WALLETS = [Asked(f"0x{number:040x}", None) for number in range(0xD0C70, 0xD0C70 + 8)]


async def check_solana_balances(notes: Notes, node: SolanaNode, by_address: bool) -> None:
    """By address, nothing is complete without them."""
    lacking = notes.fault if by_address else notes.warning
    advice = "add an endpoint that serves getMultipleAccounts, or no wallet is reconciled"
    async with trying(lacking, "balances", advice):
        await read_accounts(node.rpc, [SOLANA_WALLET], True, 0)
        notes.ok("balances", "it serves getMultipleAccounts")
    loss = "no range is complete" if by_address else "a token account is found only when it moves"
    advice = f"add an endpoint that serves getTokenAccountsByOwner, or {loss}"
    async with trying(lacking, "token lists", advice):
        await list_token_accounts(node.rpc, SOLANA_WALLET, TOKEN_PROGRAMS[0], 0)
        notes.ok("token lists", "it serves getTokenAccountsByOwner")


async def check_evm_balances(notes: Notes, node: EvmNode, tip: int) -> int:
    """Returns how many one call reads."""
    balances, found = EvmBalances(node.rpc), []
    advice = "add an endpoint that takes a block hash (EIP-1898), or no wallet is reconciled"
    async with trying(notes.warning, "balances", advice):
        found = await balances.after(await node.confirmed_hash(tip), _EVM_WALLETS)
    if not found:
        return 1
    if together := len(found) == len(_EVM_WALLETS):
        notes.ok("balances", f"by block hash, up to {MOST_IN_A_CALL} in a call")
    else:
        notes.ok("balances", "by block hash, one in a call; many wallets need more RECONCILE_RATE")
    await _check_final_state(notes, node, balances)
    return MOST_IN_A_CALL if together else 1


async def _check_final_state(notes: Notes, node: EvmNode, balances: EvmBalances) -> None:
    advice = "add a node that keeps more state, or a wallet is checked only when it moves"
    async with trying(notes.warning, "final state", advice):
        if (final := await node.finalized()) is None:
            return  # the check of finality tells of it
        block_hash = await node.confirmed_hash(final)
        try:
            await balances.after(block_hash, _EVM_WALLETS[:1])
        except (RpcError, HttpError) as error:
            finding = f"it gives no balance at the finalized block {final}: {describe(error)}"
            notes.warning("final state", finding, advice)
        else:
            notes.ok("final state", f"it gives balances at the finalized block {final}")
