"""Each fee payer's balance after its latest transaction, failed ones included."""

from prism_core.pb.solana_pb2 import Account
from prism_decode.declaration import BIGINT, BOOLEAN, INTEGER, TEXT, TIME, UINT64, Projection
from prism_decode.solana.executed import Executed, SharedFields


class Balances:
    """Those of one block."""

    def __init__(self, shared: SharedFields) -> None:
        self._shared = shared
        self._latest: dict[str, tuple[int, int]] = {}  # by fee payer: tx_index, lamports

    def add(self, executed: Executed) -> None:
        if executed.index >= self._latest.get(executed.payer, (0, 0))[0]:
            self._latest[executed.payer] = executed.index, executed.tx.post_balances[0]

    def records(self) -> list[Account]:
        records = []
        for pubkey, (index, lamports) in sorted(self._latest.items(), key=lambda item: item[1]):
            account = self._shared[Account]()
            account.tx_index, account.pubkey, account.lamports = index, pubkey, lamports
            records.append(account)
        return records


PROJECTION = Projection(
    name="account",
    chain="solana",
    message=Account,
    table="accounts",
    columns={
        "pubkey": TEXT,
        "lamports": UINT64,
        "slot": BIGINT,
        "tx_index": INTEGER,
        "executable": BOOLEAN,
        "rent_epoch": BIGINT,
        "created_at": TIME,
    },
    key=("pubkey",),
    kafka_key="pubkey",
)
