"""Records each transfer to a Solana wallet once.

    python examples/watch_payments.py WALLET payments.db

These are confirmed, not finalized: a block can still be withdrawn. See whole_slots.py.
For an EVM wallet, and for money that comes without a transfer, see shop.py.
"""

import sqlite3
import sys

from prism_core import topics
from prism_core.consumer import consume

if len(sys.argv) != 3 or sys.argv[1].lower().startswith("0x"):
    sys.exit(__doc__)
wallet, database = sys.argv[1], sqlite3.connect(sys.argv[2])
# An id is a position in a slot; should another block take the slot, the signature tells them apart.
database.execute(
    "CREATE TABLE IF NOT EXISTS payments (id, signature, mint, amount, PRIMARY KEY (id, signature))"
)

for transfer in consume(topics.ASSET_TRANSFER, group=f"example-payments-{wallet}"):
    if wallet not in (transfer.destination_owner, transfer.destination):
        continue
    mint = transfer.mint if transfer.HasField("mint") else "SOL"
    amount = str(transfer.received) if transfer.HasField("received") else "unknown"
    with database:  # committed here, before the loop moves on and Kafka's offset with it
        row = transfer.id, transfer.signature, mint, amount
        new = database.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?, ?)", row).rowcount
    if new:
        print(f"{amount} of {mint} in {transfer.signature}", flush=True)
