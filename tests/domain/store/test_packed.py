"""The kernel that turns records into COPY data gives the rows that Python gives, or steps aside."""

from random import Random

import pytest
from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.native import kernel
from prism_decode.rules import Rules
from prism_dev.simulator.chain import SeededChain
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.copying import Loader
from prism_domain.store.packed import pack
from prism_domain.store.rows import layout_of
from tests.support.storing import begin, busy_block, records_of, through, withdrawal
from tests.support.tools import give_up

TOPICS = [*tables_of(0).events, topics.ACCOUNT]


@pytest.fixture(autouse=True)
def compiled():
    if not kernel("copy"):
        give_up("the kernels are not built; run `make install` with a C compiler")


def values_of(records, topic):
    return [record.SerializeToString() for own, record in records if own is topic]


def staged(store, topic, records):
    """The rows that COPY makes of them, as text."""
    connection, layout = store.connection, layout_of(topic)
    with connection.transaction(force_rollback=True):
        columns = ", ".join(layout.columns)
        connection.execute(f"CREATE TEMP TABLE t AS SELECT {columns} FROM {layout.table} LIMIT 0")
        Loader(connection, topic).copy("t", records)
        return connection.execute("SELECT t::text FROM t").fetchall()


def mutations(values, random):
    for value in random.choices(values, k=1500):
        changed = bytearray(value)
        at = random.randrange(len(changed))
        changed[at : at + random.randrange(3)] = random.randbytes(random.randrange(3))
        yield bytes(changed) + random.choice((b"", b"", value[: random.randrange(12)]))


def test_both_paths_give_the_same_rows_also_of_damaged_records(stack, store):
    rules, random = Rules(balance_changes="all", version=1), Random(1)
    blocks = [busy_block(7), SeededChain(1, 60).block(1000)]
    records = [record for block in blocks for record in records_of(stack, block, rules=rules)]
    for topic in TOPICS:
        own = values_of(records, topic)
        numbers = [f.name for f in topic.message.DESCRIPTOR.fields if f.type == f.TYPE_UINT64]
        edges = (0, 9999, 10**4, 10**16, 2**63 - 1, 2**64 - 1)
        extremes = [
            topic.message(**{name: n}).SerializeToString() for name in numbers for n in edges
        ]
        tried = [*own, *(own[0] + extreme for extreme in extremes), *mutations(own, random)]
        taken = [value for value in tried if value and pack(topic, [value])]
        assert {value for value in own if value.isascii() or topic is not topics.MEMO} <= set(taken)
        assert len(own) < len(taken) < len(tried)
        parsed = list(map(topic.message.FromString, taken))
        parsed.sort(key=lambda record: (record.slot, record.tx_index))
        assert staged(store, topic, packed := pack(topic, taken)) == staged(store, topic, parsed)
        assert set(packed.places) == {(record.slot, record.revision) for record in parsed}


def test_it_leaves_to_python_what_python_refuses():
    with pytest.raises(DecodeError):
        topics.SUCCESS.message.FromString(b"\xff")
    for value in (b"\xff", topics.SUCCESS.message(signature="a\0").SerializeToString()):
        assert pack(topics.SUCCESS, [value]) is None


def test_packed_batches_obey_repeats_and_revisions(stack, store):
    def write(records):
        for topic in TOPICS:
            if values := values_of(records, topic):
                store.write(topic, pack(topic, values))
        return through(stack, store, [record for record in records if record[0] is topics.BLOCKS])

    begin(store, 11, 13)
    first, second, third = (records_of(stack, busy_block(slot)) for slot in (11, 12, 13))
    assert (write(first), write(second)) == (11, 12)
    through(stack, store, withdrawal(stack, busy_block(13), revision=9))
    assert (write(third), write(second + first)) == (12, 12)
    assert stack.count("transactions") == 2
    assert stack.value("SELECT total FROM row_counts WHERE table_name = 'transactions'") == 2
