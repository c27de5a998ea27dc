"""EVM transactions that did not fail."""

from collections.abc import Iterable
from math import prod

from prism_core.evm_coin import ZKSYNC_BASE_TOKEN, ZKSYNC_BOOTLOADER
from prism_core.pb.evm_pb2 import Transaction
from prism_decode.declaration import (
    BOOLEAN,
    EVM_EVENT,
    EVM_KEY,
    INTEGER,
    ODD,
    TEXT,
    UINT64,
    UINT256,
    Index,
    Projection,
)
from prism_decode.evm.executed import Executed
from prism_decode.evm.lenient_fields import address
from prism_decode.evm.read_json import Quantity, checked, decimal
from prism_decode.evm.token_logs import NOBODY, read_transfer
from prism_decode.records import Undecodable

_BLOB_TYPE, _ZKSYNC_L1_TYPE = 3, 255


def rule(executed: Executed) -> Iterable[Transaction]:
    return () if executed.status is False else (outcome(executed),)


def outcome(executed: Executed) -> Transaction:
    tx, receipt = executed.tx, executed.receipt
    return executed.record(
        Transaction,
        **executed.moved(),
        status=executed.status,
        gas_used=int(receipt.gas_used or "0", 16),
        # In a mined transaction, gasPrice is the price that was paid.
        effective_gas_price=decimal(receipt.effective_gas_price or tx.gas_price),
        tx_type=None if tx.type is None else int(tx.type, 16),
        nonce=executed.nonce,
        odd=executed.odd,
        **_fees(executed),
    )


def _fees(executed: Executed) -> dict[str, str | None]:
    """What a transaction cost its sender. A part that the receipt leaves in doubt is None."""
    tx, receipt = executed.tx, executed.receipt
    gas = _product(receipt.gas_used, receipt.effective_gas_price or tx.gas_price)
    # Arbitrum has no such field: it charges for L1 in gas.
    l1_fee = 0 if receipt.l1_fee is None else _product(receipt.l1_fee)
    # The OP stack states a `blobGasUsed` that nobody pays for, so the type decides.
    has_blobs = int(tx.type or "0", 16) == _BLOB_TYPE
    blob_fee = _product(receipt.blob_gas_used, receipt.blob_gas_price) if has_blobs else 0
    # The OP stack's operator fee follows a formula of the fork, which no receipt names.
    terms = receipt.operator_fee_scalar, receipt.operator_fee_constant
    operator = 0 if all(term is None or _product(term) == 0 for term in terms) else None
    parts = gas, l1_fee, blob_fee, operator
    total = None if None in parts else sum(filter(None, parts))
    if _is_paid_otherwise(executed):
        total = 0
    found = {"l1_fee": l1_fee, "blob_fee": blob_fee, "fee": total}
    return {name: None if wei is None or wei >> 256 else str(wei) for name, wei in found.items()}


def _is_paid_otherwise(executed: Executed) -> bool:
    """Whether the gas was paid for with none of the sender's coin."""
    tx = executed.tx
    if address(tx.fee_currency) not in (None, NOBODY):  # Celo logs the token's Transfer
        return True
    logs = [log for log in executed.receipt.logs or () if log.address.lower() == ZKSYNC_BASE_TOKEN]
    moves = filter(None, map(read_transfer, logs))
    # On ZKsync a paymaster may pay, and a transaction from L1 has paid there.
    payers = {moved.sender for moved in moves if moved.receiver == ZKSYNC_BOOTLOADER}
    from_l1 = bool(logs) and int(tx.type or "0", 16) == _ZKSYNC_L1_TYPE
    return from_l1 or (bool(payers) and tx.sender.lower() not in payers)


def _product(*factors: object) -> int | None:
    try:
        return prod(int(checked(factor, Quantity, "fee"), 16) for factor in factors)
    except Undecodable:
        return None


PROJECTION = Projection(
    name="success",
    chain="evm",
    message=Transaction,
    table="evm_successful_transactions",
    columns=EVM_EVENT
    | {
        "from_address": TEXT._replace(nullable=True),
        "to_address": TEXT,
        "value": UINT256._replace(nullable=True),
        "status": BOOLEAN,
        "gas_used": UINT64._replace(nullable=True),
        "effective_gas_price": UINT256,
        "tx_type": INTEGER,
        "nonce": UINT64,
    }
    | dict.fromkeys(("l1_fee", "blob_fee", "fee"), UINT256._replace(late=True))
    | {"odd": ODD},
    key=EVM_KEY,
    indexes=(Index("tx_hash"), Index("from_address", *EVM_KEY), Index("to_address", *EVM_KEY)),
    rule=rule,
)
