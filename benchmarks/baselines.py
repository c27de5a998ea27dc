"""What the writer is compared with. Like it, both use one connection for each table at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import TopicPartition
from psycopg.types.json import Jsonb

from benchmarks.rig import ROWS_PER_BLOCK, connect
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.rows import layout_of
from prism_runtime.kafka.clients import held_offsets, reader

_TOPICS = tables_of(0).topics
_BATCH = 200


def share_written(stack, slots):
    """How far the writer is. It is done when the watermark has vouched for every row."""
    connection = connect(stack)
    sql = """SELECT (SELECT coalesce(sum(total), 0) FROM row_counts), complete_through
        FROM watermarks WHERE chain_id = 0"""

    def share():
        rows, through = connection.execute(sql).fetchone()
        return 1 if through == slots[-1] else 0.5 * bool(rows)

    return share


def _again(stack, fill):
    """Empties the tables, and times filling them with as many rows again."""
    counts = {topic.table: stack.count(topic.table) for topic in _TOPICS}
    assert counts.keys() >= ROWS_PER_BLOCK.keys()
    stack.query(f"TRUNCATE {', '.join(counts)}")
    began = time.monotonic()
    with ThreadPoolExecutor(len(_TOPICS)) as pool:
        list(pool.map(fill, _TOPICS))
    seconds = time.monotonic() - began
    assert {table: stack.count(table) for table in counts} == counts
    return sum(counts.values()), seconds


def bare_copy(stack):
    """Rows a second, for one binary COPY of each table's finished rows."""
    ready = {}
    with connect(stack) as connection:
        for topic in _TOPICS:
            columns = ", ".join(layout_of(topic).columns)
            sql = f"COPY (SELECT {columns} FROM {topic.table}) TO STDOUT (FORMAT binary)"
            with connection.cursor().copy(sql) as copy:
                ready[topic] = columns, b"".join(copy)

    def fill(topic):
        columns, data = ready[topic]
        sql = f"COPY {topic.table} ({columns}) FROM STDIN (FORMAT binary)"
        with connect(stack) as connection, connection.cursor().copy(sql) as copy:
            copy.write(data)

    rows, seconds = _again(stack, fill)
    return rows / seconds


def plain_writer(stack):
    """Seconds, in fixed batches: COPY and merge for transactions, multi-row INSERT for the rest."""

    def fill(topic):
        name = topic.name(stack.name)
        with connect(stack) as connection, closing(reader(stack.settings)) as consumer:
            held = held_offsets(consumer, name)
            consumer.assign([TopicPartition(name, p, span.start) for p, span in held.items()])
            layout, left, waiting = layout_of(topic), sum(map(len, held.values())), []
            connection.execute(
                f"CREATE TEMP TABLE stage (LIKE {topic.table} INCLUDING ALL EXCLUDING INDEXES) "
                "ON COMMIT DELETE ROWS"
            )
            while left:
                messages = consumer.consume(min(_BATCH, left) - len(waiting), 0.05)
                waiting += [topic.message.FromString(m.value()) for m in messages if not m.error()]
                if len(waiting) == min(_BATCH, left):
                    with connection.transaction():
                        _write(connection, layout, waiting)
                    left, waiting = left - len(waiting), []

    return _again(stack, fill)[1]


def _write(connection, layout, records):
    table, columns = layout.table, ", ".join(layout.columns)
    if table == "transactions":
        with connection.cursor().copy(f"COPY stage ({columns}) FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(layout.types)
            for row in layout.rows(records):
                copy.write_row(row)
        merge = (
            f"INSERT INTO {table} ({columns}) SELECT {columns} FROM stage ON CONFLICT DO NOTHING"
        )
        connection.execute(merge)
        return
    conflict = "DO NOTHING"
    if table == "accounts":
        records = list({r.pubkey: r for r in sorted(records, key=lambda r: r.slot)}.values())
        new = ", ".join(f"excluded.{name}" for name in layout.columns)
        conflict = f"""(pubkey) DO UPDATE SET ({columns}) = ({new})
            WHERE excluded.slot > accounts.slot"""
    time_since_2000 = "timestamptz '2000-01-01 UTC' + %s::int8 * interval '1 us'"
    places = [time_since_2000 if "_at" in c or "_time" in c else "%s" for c in layout.columns]
    values = ", ".join([f"({', '.join(places)})"] * len(records))
    flat = [Jsonb(v) if isinstance(v, dict) else v for row in layout.rows(records) for v in row]
    sql = f"INSERT INTO {table} ({columns}) VALUES {values} ON CONFLICT {conflict}"
    connection.execute(sql, flat)
