"""What differs between Solana's tables and an EVM chain's. The rest of the writer is shared."""

from functools import cache, cached_property
from typing import Any, LiteralString

from psycopg.sql import SQL, Composed, Literal

from prism_core.family import EVM_FAMILY, FAMILIES, SOLANA_FAMILY, ChainFamily, family_of
from prism_core.topic import Topic
from prism_decode.projections import of_chain
from prism_runtime.postgres.compose import Part, joined, sql

_FRAGMENTS: dict[ChainFamily, dict[str, LiteralString]] = {
    SOLANA_FAMILY: {
        # Of the manifest `m`.
        "parent": "m.parent_slot",
        "votes": "m.votes",
        "scope": "m.scope",
        # The transactions at the height `h` in which call traces showed a transfer.
        "traced": "SELECT 0 WHERE false",
        # When the event row `t` is of another block than `m`.
        "foreign": "t.block_mark NOT IN (0, m.mark)",
        # An accounts row, as a select list over one row of a payer table.
        "account_row": """fee_payer AS pubkey, fee_payer_balance AS lamports, slot, tx_index,
            created_at, false AS executable, 0 AS rent_epoch""",
        # When the accounts row `t` rests on one of the heights. No index has its slot.
        "account_at": "t.pubkey = ANY(%(payers)s) AND t.slot = ANY(%(heights)s)",
        # When the accounts row `a` reflects the transaction `t`.
        "account_covers": "(a.slot, a.tx_index) >= (t.slot, t.tx_index)",
        # When the accounts rows `t` and `s` state different things.
        "account_differs": """(t.slot, t.tx_index, t.lamports, t.executable, t.rent_epoch)
            IS DISTINCT FROM (s.slot, s.tx_index, s.lamports, s.executable, s.rent_epoch)""",
    },
    EVM_FAMILY: {
        "parent": "coalesce(m.parent_number, greatest(m.block_number - 1, 0))",
        "votes": "0",
        "scope": "evm_scope(m.scope, m.transaction_count, m.counts, m.dead_letters)",
        "traced": """SELECT DISTINCT tx_index FROM evm_internal_transfers
            WHERE (chain_id, block_number, block_hash) = (m.chain_id, h, m.block_hash)""",
        "foreign": "t.block_hash <> m.block_hash",
        "account_row": """chain_id, from_address AS address, block_number,
            block_number AS first_block, nonce + 1 AS transaction_count,
            timestamp AS first_seen, timestamp AS last_seen""",
        "account_at": "(t.block_number = ANY(%(heights)s) OR t.first_block = ANY(%(heights)s))",
        "account_covers": "t.block_number BETWEEN a.first_block AND a.block_number",
        # `t` may begin earlier, in a block that the copy lacks.
        "account_differs": """((t.block_number, t.last_seen, t.transaction_count)
            IS DISTINCT FROM (s.block_number, s.last_seen, s.transaction_count)
            OR t.first_block >= s.first_block
            AND (t.first_block, t.first_seen) <> (s.first_block, s.first_seen))""",
    },
}


class ChainTables:
    def __init__(self, chain_id: int) -> None:
        self.chain_id = chain_id
        self.family = family_of(chain_id)
        projections = of_chain(self.family.name)
        self.topics: list[Topic[Any]] = [p.topic for p in projections]
        self.manifest = next(topic for topic in self.topics if topic.kind == "blocks")
        self.accounts = next(topic for topic in self.topics if topic.kind == "account")
        self.events: list[Topic[Any]] = [p.topic for p in projections if p.rule]
        """The projections whose rows a manifest counts."""
        self.per_block = {p.table for p in projections if p.per_block}
        """The tables among those whose rows belong to no transaction."""
        self.by_wallet = {p.table for p in projections if p.by_wallet}
        """The tables whose rows no later rules outdate."""
        self.partitioned = [self.manifest, *self.events]

    def sql(self, template: LiteralString, **parts: Part) -> Composed:
        """Fills in this chain's names and fragments too. {on_t} keeps the rows of `t` to it."""
        return sql(template, **{name: self._parts[name] for name in self._named(template)} | parts)

    def bound(self, height: int) -> Composed:
        """A partition's."""
        return self.sql("({chain}, {h})" if self.family.many_chains else "({h})", h=height)

    def _named(self, template: str) -> list[str]:
        return [name for name in self._parts if f"{{{name}}}" in template]

    @cached_property
    def _parts(self) -> dict[str, Part]:
        family, chain_id = self.family, self.chain_id
        on: LiteralString = "{alias}.chain_id = {chain}" if family.many_chains else "true"
        return {
            "chain": chain_id,
            "manifests": str(self.manifest.table),
            "accounts": str(self.accounts.table),
            **{
                n: getattr(family, n) for n in ("height", "hash", "parent_hash", "account", "payer")
            },
            **{name: SQL(text) for name, text in _FRAGMENTS[family].items()},
            **{f"on_{alias}": sql(on, alias=alias, chain=chain_id) for alias in "amst"},
        }


@cache
def tables_of(chain_id: int) -> ChainTables:
    return ChainTables(chain_id)


def is_of_family(chain: Part, family: ChainFamily) -> Composed:
    """`family_of`, as a condition in SQL."""
    if family.only_chain is not None:
        return sql("{chain} = {only}", chain=chain, only=family.only_chain)
    reserved = (f.only_chain for f in FAMILIES.values() if f.only_chain is not None)
    return sql("{chain} NOT IN ({reserved})", chain=chain, reserved=joined(reserved))


def family_name(chain: Part) -> Composed:
    """`family_of(chain).name`, in SQL."""
    cases = (
        sql("WHEN {found} THEN {name}", found=is_of_family(chain, family), name=Literal(name))
        for name, family in FAMILIES.items()
    )
    return sql("CASE {cases} END", cases=joined(cases, " "))
