"""A chain whose balances run on, stored by the writer's own code and read through the API."""

from collections import Counter
from dataclasses import replace

from prism_core.pb.ledger_pb2 import Observation
from prism_core.pb.pipeline_pb2 import ControlRecord, WatchChange
from prism_decode.rules import Rules
from prism_dev.simulator.build import PAYER, SOL, make_block, transaction
from prism_domain.ledger.entry import TOKEN_ACCOUNTS
from prism_domain.ledger.observations import write_observations
from prism_domain.watchlist.rule_rows import write_rule
from prism_runtime.clock import now_us
from prism_runtime.postgres.connection import column
from tests.support.serving import get
from tests.support.storing import begin, finalize, records_of, through

_TABLES = """
SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
    AND relkind = 'r' AND relname <> 'alembic_version' AND pg_relation_size(oid) > 0
"""


class Books:
    """Starts at slot 100, on emptied tables."""

    def __init__(self, stack, store, http):
        self.stack, self.store, self.http = stack, store, http
        self.held, self.slot, self.rules = Counter({PAYER: 1000 * SOL}), 99, Rules()
        for table in [*column(store.connection, _TABLES), "changes"]:
            store.connection.execute(f"DELETE FROM {table}")
        store.connection.execute("INSERT INTO chains (chain_id) VALUES (0)")
        store.connection.execute("INSERT INTO notifier DEFAULT VALUES")
        begin(store, 100, 999)

    def watch(self, *wallets, balance_changes="watched"):
        rules = Rules(watch_addresses=frozenset(wallets), index_scope="all")
        self.rules = replace(rules, balance_changes=balance_changes, version=self.rules.version + 1)
        record = ControlRecord(configuration=self.rules.configuration)
        write_rule(self.store.connection, self.rules.version, record)

    def watch_evm(self, *wallets):
        """As `prism watch add` does, since WATCH_ADDRESSES is Solana's."""
        self.rules = replace(self.rules, version=self.rules.version + 1)
        change = WatchChange(id=self.rules.version, parts=1, addresses=wallets)
        write_rule(self.store.connection, self.rules.version, ControlRecord(watch=change))

    def send(self, *calls, payer=PAYER, **options):
        """A transaction from the balances so far. `held` has lamports, or else tokens."""
        ends = [
            end for call in calls for m in call.moves for end in (m.source, m.destination) if end
        ]
        holding = {key: self.held[key] for key in (payer, *ends)}
        tx = transaction(*calls, payer=payer, holding=holding, **options)
        for change in tx.balance_changes():
            self.held[change["account"]] = change["post"]
        return tx

    def block(self, *transactions, slot=None):
        parent, self.slot = self.slot, slot or self.slot + 1
        self.last = block = make_block(self.slot, transactions, parent)
        through(self.stack, self.store, records_of(self.stack, block, rules=self.rules))
        return block

    def observe(self, wallet, *tokens, differs=False, listed=False):
        """As the reconciler would, after the last block. A token is (mint, account)."""
        names = [("native", wallet), *tokens, *([(TOKEN_ACCOUNTS, None)] if listed else [])]
        place = {"height": self.slot, "parent": self.slot - 1, "block_hash": self.last.blockhash}
        place |= {"final": True, "differs": differs, "created_at_us": now_us()}
        observations = [
            Observation(
                wallet=wallet,
                asset=asset,
                account=account or wallet,
                balance=str(self.held[account]),
                **place,
            )
            for asset, account in names
        ]
        write_observations(self.store.connection, observations)
        through(self.stack, self.store)

    def observe_evm(self, block, wallet, differs=False, spam=False, **balances):
        """Makes the block of this header final. Each balance is named `native`, or by contract."""
        finalize(self.store, block.height, block.hash, block.chain_id)
        place = {"chain_id": block.chain_id, "height": block.height, "parent": block.height - 1}
        place |= {"block_hash": block.hash, "block_time": 1000 + block.height, "final": True}
        place |= {"differs": differs, "spam": spam, "created_at_us": now_us()}
        observations = [
            Observation(wallet=wallet, account=wallet, asset=asset, balance=str(held), **place)
            for asset, held in balances.items()
        ]
        write_observations(self.store.connection, observations)
        through(self.stack, self.store)

    def statement(self, wallet, **params):
        """The first page, with the lines of all. It must add up."""
        path = f"/api/addresses/{wallet}/statement"
        first = page = get(self.http, path, **params)
        lines = list(page["data"])
        while page["next_cursor"]:
            page = get(self.http, path, **params, cursor=page["next_cursor"])
            assert (page["opening"], page["closing"]) == (first["opening"], first["closing"])
            lines += page["data"]
        balance = first["opening"]
        for line in lines:
            balance = str(int(balance) + int(line["change"]))
            assert line["balance"] == balance
        assert balance == first["closing"]
        return first | {"data": lines}

    def balances(self, wallet, **params):
        found = get(self.http, f"/api/addresses/{wallet}/balances", **params)["data"]
        return {row["mint"]: row["balance"] and int(row["balance"]) for row in found}
