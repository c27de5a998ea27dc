"""Users' tables: their faults, and their claims held against the simulator's markets."""

from collections import Counter, defaultdict

import psycopg

from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.solana import market as program
from prism_domain.decoders.listing import read_entries
from tests.chaos.truth import fingerprint
from tests.support.decoders import add

_COLUMNS = {
    "slot": ("order_id", "ordinal", "signature", "tx_index"),
    "block_number": ("buyer", "item", "log_index", "price", "tx_hash"),
}
_NEWEST = 20  # during a run, older blocks are only counted


def fingerprints(layout, tables):
    """Of a block's true rows, by table."""
    columns = _COLUMNS[layout.height]
    return {
        table: Counter(fingerprint({name: row[name] for name in columns}) for row in rows)
        for table, rows in tables.items()
    }


def add_decoders(world):
    """Before the first block."""
    add(world.stack, "market")
    world.stack.run("decoder", "add", contract.ABI_FILE, "--name=sales")
    world.decoders |= {"market": world.node.tip + 1, "sales": 1}


def add_decoder(world, random):
    """With its past, whose worker is killed."""
    name = f"late_{len(world.decoders)}"
    first = max(world.node.tip - random.randrange(10, 40), min(world.truth.blocks))
    flags = f"--name={name}", f"--from={first}", "--only=OrderCancelled"
    world.finish(world.stack.start("decoder", "add", program.IDL_FILE, *flags))
    world.decoders[name] = first
    world.end("history", world.ready("history")[0], kill=True)
    world.start("history")


def lock_decoder(world, random):
    """Payments go on meanwhile, and the hole is filled afterwards."""
    table = random.choice(["market.evt_order_filled", "sales.evt_item_sold"])
    with psycopg.connect(world.url) as user:
        user.execute(f"LOCK {table} IN EXCLUSIVE MODE")
        world.load(random)
        world.catch_up(world.node.tip + 2)


def _claims(connection, truths):
    by_chain = {truth.layout.chain_id: truth for truth in truths}
    for entry in read_entries(connection):
        for table in entry.tables:
            for span in table.ranges:
                heights = range(span.complete_from, span.complete_through + 1)
                yield entry.name, table.name, by_chain[span.chain_id], heights


def unclaimed(connection, truths, decoders):
    """The decoders with a table whose range is not all that was asked for."""
    whole = defaultdict(list)
    for name, _, truth, heights in _claims(connection, truths):
        wanted = [h for h, block in truth.blocks.items() if block.hash and h >= decoders[name]]
        whole[name].append(min(wanted) in heights and max(wanted) in heights)
    return [name for name in decoders if not (whole[name] and all(whole[name]))]


def check_decoders(connection, truths, at_rest=False):
    """Each height that a table claims has its true rows, once."""
    for name, table, truth, heights in _claims(connection, truths):
        height = truth.layout.height
        columns = ", ".join(f"{column}::text" for column in _COLUMNS[height])
        counts = dict(
            connection.execute(f"SELECT {height}, count(*) FROM {name}.{table} GROUP BY 1")
        )
        compared, rows = heights if at_rest else heights[-_NEWEST:], defaultdict(Counter)
        sql = f"SELECT {height}, {columns} FROM {name}.{table} WHERE {height} >= %s"
        for row in connection.execute(sql, [compared.start]):
            rows[row[0]][hash(row[1:])] += 1
        stand_ins = {} if at_rest else truth.stand_ins
        for h in heights:
            blocks = truth.blocks.get(h), stand_ins.get(h)
            allowed = [block.decoded.get(table, Counter()) for block in blocks if block]
            if h in compared:
                right = rows[h] in allowed
            else:
                right = counts.get(h, 0) in map(Counter.total, allowed)
            if not right:
                yield f"{name}.{table} claims {heights}, and has wrong rows at {h}"
