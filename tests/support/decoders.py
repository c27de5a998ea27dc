"""The simulator's program and contract, as users add them, and what their tables must hold."""

import json

from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.solana import market as program
from prism_domain.decoders import changing
from prism_domain.decoders.listing import read_entries
from prism_domain.decoders.request import Request
from prism_domain.watchlist.rule_rows import copy_rules
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from tests.support.waiting import wait_for


def market_idl():
    return json.loads(program.IDL_FILE.read_text())


def add(stack, name, document=None, **options):
    file = (
        document if isinstance(document, str) else json.dumps(document or market_idl())
    ).encode()
    with connect(stack.settings) as connection:
        request, publisher = Request(name, file, **options), Publisher(stack.settings)
        added = changing.add(connection, stack.settings, publisher, request)
        copy_rules(connection, stack.settings)
    return added


def entry(stack, name):
    with connect(stack.settings) as connection:
        return next(found for found in read_entries(connection) if found.name == name)


def table(stack, name, table_name="evt_order_filled"):
    return next(found for found in entry(stack, name).tables if found.name == table_name)


def complete(stack, *table_named):
    found = table(stack, *table_named)
    return found.complete_from, found.complete_through


def wait_covers(stack, first, last, *table_named):
    def covers():
        low, high = complete(stack, *table_named)
        return low is not None and low <= first and high >= last

    wait_for(covers, f"{table_named} to be complete from {first} to {last}")


def assert_program_rows(stack, name, chain, slots):
    for table_name in program.TABLES:
        wanted = [row for slot in slots for row in program.truth(chain, slot)[table_name]]
        found = stack.query(
            f"""SELECT {", ".join(wanted[0]) if wanted else "*"} FROM {name}.{table_name}
            WHERE slot BETWEEN %s AND %s AND fit = 'exact' ORDER BY slot, tx_index, ordinal""",
            *(slots[0], slots[-1]),
        )
        assert found == wanted, table_name


def assert_contract_rows(stack, name, chain, numbers):
    wanted = [row for n in numbers for row in contract.truth(chain, n)["evt_item_sold"]]
    found = stack.query(
        f"""SELECT {", ".join(wanted[0])} FROM {name}.evt_item_sold
        WHERE block_number BETWEEN %s AND %s ORDER BY block_number, log_index""",
        *(numbers[0], numbers[-1]),
    )
    assert found == wanted
