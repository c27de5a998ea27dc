"""ERC-20 Transfer logs."""

from collections.abc import Iterable

from prism_core.pb.evm_pb2 import TokenTransfer
from prism_decode.declaration import BIGINT, EVM_EVENT, EVM_KEY, TEXT, UINT256, Index, Projection
from prism_decode.evm.executed import Executed
from prism_decode.evm.token_logs import read_transfer


def rule(executed: Executed) -> Iterable[TokenTransfer]:
    return [
        executed.record(
            TokenTransfer,
            log_index=int(log.log_index, 16),
            token_address=log.address.lower(),
            from_address=moved.sender,
            to_address=moved.receiver,
            value=str(moved.value),
        )
        for log in executed.receipt.logs or ()
        if (moved := read_transfer(log))
    ]


_KEY = (*EVM_KEY, "log_index")

PROJECTION = Projection(
    name="token-transfer",
    chain="evm",
    message=TokenTransfer,
    table="evm_token_transfers",
    columns=EVM_EVENT
    | {
        "log_index": BIGINT,
        "token_address": TEXT,
        "from_address": TEXT,
        "to_address": TEXT._replace(nullable=True),
        "value": UINT256,
    },
    key=_KEY,
    indexes=tuple(Index(name, *_KEY) for name in ("token_address", "from_address", "to_address")),
    rule=rule,
)
