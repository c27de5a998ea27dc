"""Checks a request that takes its contracts from another decoder's rows, or changes those rows."""

from msgspec.structs import replace

from prism_core.errors import PrismError
from prism_decode.abi.read import Abi
from prism_decode.decoders.names import snake_case
from prism_decode.decoders.plan import Factory, Plan, Table
from prism_domain.coverage.history import EVM_CHAINS
from prism_domain.decoders.catalogue import Decoder, NoDecoder, edition_of, every_decoder, named
from prism_domain.decoders.coverage import read_coverage
from prism_domain.decoders.request import Request, read_name
from prism_runtime.postgres.connection import Connection, column

_FIXED = "to change that, remove it with --drop and add it again"


def with_factory(
    connection: Connection, request: Request, matching: Plan, before: Plan | None
) -> Plan:
    """A decoder keeps the factory that it began with, since its rows are of those contracts."""
    had = before and before.factory
    if not (text := request.factory or (had and str(had))):
        return matching
    if matching.addresses or request.addresses:
        raise PrismError(f"its contracts are those of {text[:200]}, so it takes no --address")
    parent, factory = _read_factory(connection, text)
    if before and had != factory:
        uses = f"takes its contracts from {had}" if had else "has no factory"
        gone = " of a decoder that was dropped" * (str(had) == str(factory))
        raise PrismError(f"{request.name} {uses}{gone}; {_FIXED}")
    chain_id = matching.chain_id or parent.plan.chain_id or _only_chain(connection)
    if not parent.plan.runs_on(chain_id):
        raise PrismError(f"--factory: {parent.name} does not decode chain {chain_id}")
    if before and before.chain_id != chain_id:
        raise PrismError(f"{request.name} decodes chain {before.chain_id}; {_FIXED}")
    if request.history_from is not None:
        _require_reach(connection, parent, factory, chain_id, request.history_from)
    return replace(matching, chain_id=chain_id, factory=factory)


def _read_factory(connection: Connection, text: str) -> tuple[Decoder, Factory]:
    if len(parts := text.strip().split(".")) != 3 or not all(parts):
        raise PrismError(f"--factory: {text[:200]!r} is not DECODER.TABLE.COLUMN")
    if not (parent := named(connection, read_name(parts[0]))):
        raise PrismError(f"--factory: {NoDecoder(parts[0])}")
    if not parent.active:
        raise PrismError(f"--factory: {parent.name} is removed; add it again first")
    if not isinstance(abi := edition_of(connection, parent, parent.edition).interface, Abi):
        raise PrismError(f"--factory: {parent.name} decodes a Solana program, and not contracts")
    wanted = snake_case(parts[1])
    if not (
        table := next((t for t in parent.plan.live if t.name in (wanted, f"evt_{wanted}")), None)
    ):
        tables = ", ".join(table.name for table in parent.plan.live[:40])
        raise PrismError(f"--factory: {parent.name} fills no {parts[1][:70]!r}; it has {tables}")
    if (name := snake_case(parts[2])) not in (choices := _address_columns(abi, table)):
        raise PrismError(
            f"--factory: {table.name} has no address in a column {parts[2][:70]!r}; "
            f"choose from {', '.join(choices)}"
        )
    depth = parent.plan.factory.depth + 1 if parent.plan.factory else 1
    return parent, Factory(parent.id, parent.name, table.name, name, depth)


def _address_columns(abi: Abi, table: Table) -> list[str]:
    inputs = zip(table.fields, abi.source[table.layout]["inputs"], strict=True)
    return [*(name for name, declared in inputs if declared["type"] == "address"), "address"]


def _only_chain(connection: Connection) -> int:
    known: list[int] = column(connection, EVM_CHAINS)
    if len(known) != 1:
        raise PrismError("a factory's children are on one chain; name it with --chain-id")
    return known[0]


def _require_reach(
    connection: Connection, parent: Decoder, factory: Factory, chain_id: int, first: int
) -> None:
    (coverage,) = read_coverage(connection, [parent], chain_id)
    table = parent.plan.table(factory.table)
    starts = [span.first for span in coverage.of(table)[-1:]] if table else []
    if not any(start is not None and start <= first for start in (coverage.asked_from, *starts)):
        raise PrismError(
            f"--from {first}: the children's range cannot pass their factory's, so first add "
            f"{parent.name} with --from {first}, or with the block of its deployment"
        )


def require_no_orphans(connection: Connection, parent: Decoder, plan: Plan) -> None:
    """Refuses an edition, or a removal, after which a running decoder would get no new children."""
    for child in every_decoder(connection):
        factory, chain_id = child.plan.factory, child.plan.chain_id
        if child.active and factory and chain_id and factory.decoder == parent.id:
            table = next((table for table in plan.live if table.name == factory.table), None)
            if not (
                table and factory.column in (*table.fields, "address") and plan.runs_on(chain_id)
            ):
                raise PrismError(
                    f"{child.name} takes its contracts from {factory}, which would get no more; "
                    f"remove {child.name} first"
                )
