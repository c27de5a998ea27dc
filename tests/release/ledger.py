"""The ledger that an upgraded store must have, worked out from the rows that a release stored."""

from prism_core import topics
from tests.support.waiting import wait_until_equal

_PAYMENTS = (
    "SELECT id::text, received FROM asset_transfers WHERE destination_owner = ANY(%s)",
    "SELECT payment, change FROM entries WHERE payment IS NOT NULL AND wallet = ANY(%s)",
)
_BALANCES = (
    """SELECT account, slot, tx_index, post FROM balance_changes
    WHERE pre <> post AND owner = ANY(%s)""",
    "SELECT account, height, tx_index, balance FROM entries WHERE wallet = ANY(%s)",
)
_FEES = (
    "SELECT tx_hash, -fee FROM evm_transactions WHERE from_address = ANY(%s) AND block_number > %s",
    """SELECT transaction, change FROM entries
    WHERE kind = 'fee' AND wallet = ANY(%s) AND height > %s""",
)
_FINAL = "SELECT id, change FROM entries WHERE finalized AND change <> 0 AND chain_id = 0"


def _rows(home, query, *params):
    return sorted(tuple(row.values()) for row in home.query(query, *params))


def _wait_same(home, queries, *params):
    stored, posted = queries
    wanted = _rows(home, stored, *params)
    assert wanted
    wait_until_equal(lambda: _rows(home, posted, *params), wanted)


def assert_payments(home, wallets):
    """Each is an entry, and the final ones are on the topic."""
    _wait_same(home, _PAYMENTS, list(wallets))

    def published():
        last = {entry.id: entry for entry in home.records(topics.ENTRIES)}
        solana = (e for e in last.values() if e.chain == "solana" and not e.withdrawn)
        return sorted((entry.id, int(entry.change)) for entry in solana)

    final = _rows(home, _FINAL)
    assert final
    wait_until_equal(published, final)
    assert not home.query(
        "SELECT * FROM entries WHERE kind = 'unexplained' AND credit AND chain_id = 0"
    )


def assert_balances(home, wallets):
    _wait_same(home, _BALANCES, list(wallets))


def assert_fees(home, wallets, after):
    _wait_same(home, _FEES, list(wallets), after)
