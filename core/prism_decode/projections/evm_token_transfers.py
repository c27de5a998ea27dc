"""ERC-20 Transfer logs."""

import re
from collections.abc import Iterable

from prism_core.pb.evm_pb2 import TokenTransfer
from prism_decode.declaration import BIGINT, EVM_EVENT, EVM_KEY, TEXT, UINT256, Index, Projection
from prism_decode.evm.executed import Executed
from prism_decode.evm.lenient_fields import TRANSFER

_ONE_WORD = re.compile(r"0x[0-9a-fA-F]{64}")


def rule(executed: Executed) -> Iterable[TokenTransfer]:
    """ERC-721 has the same first topic, with a fourth one and no data."""
    return [
        executed.record(
            TokenTransfer,
            log_index=int(log.log_index, 16),
            token_address=log.address.lower(),
            from_address=f"0x{log.topics[1][-40:].lower()}",
            to_address=f"0x{log.topics[2][-40:].lower()}",
            value=str(int(log.data, 16)),
        )
        for log in executed.receipt.logs or ()
        if len(log.topics) == 3
        and log.topics[0].lower() == TRANSFER
        and _ONE_WORD.fullmatch(log.data)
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
