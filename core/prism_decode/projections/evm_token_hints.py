"""Logs that may have changed a wallet's balance of a contract, by an amount that is not read."""

from collections.abc import Iterable

from prism_core.evm_coin import wei_per_unit
from prism_core.pb.evm_pb2 import TokenHint
from prism_decode.declaration import BIGINT, EVM_EVENT, EVM_KEY, TEXT, Index, Projection
from prism_decode.evm import token_logs
from prism_decode.evm.executed import Executed

UNREADABLE = "transfer"
_WRAPPING = {token_logs.DEPOSIT: "deposit", token_logs.WITHDRAWAL: "withdrawal"}


def rule(executed: Executed) -> Iterable[TokenHint]:
    """Wrapping is common, and is kept for watched wallets alone. An unreadable Transfer is rare,
    and is kept for anyone whom it may name, since it ends their "not paid"."""
    watch, chain_id = executed.rules.watch, executed.shared["chain_id"]
    for log in executed.receipt.logs or ():
        if event := _WRAPPING.get(token_logs.event_of(log) or ""):
            named = [a for a in token_logs.addresses_in(log) if watch.has(a, chain_id)]
        elif token_logs.is_unreadable_transfer(log):
            event, named = UNREADABLE, token_logs.addresses_in(log)
        else:
            continue
        if wei_per_unit(chain_id, log.address.lower()):  # no token: its balances are the coin's
            continue
        of_log = {"log_index": int(log.log_index, 16), "token_address": log.address.lower()}
        for wallet in named:
            yield executed.record(TokenHint, **of_log, to_address=wallet, event=event)


_KEY = (*EVM_KEY, "log_index")

PROJECTION = Projection(
    name="token-hint",
    chain="evm",
    message=TokenHint,
    table="evm_token_hints",
    columns=EVM_EVENT
    | {"log_index": BIGINT, "token_address": TEXT, "to_address": TEXT, "event": TEXT},
    key=(*_KEY, "to_address"),
    indexes=(Index("to_address", *_KEY),),
    rule=rule,
    by_wallet=True,
)
