"""Reading the writer's results."""

from prism_core import topics
from prism_domain.store.blocks import publish_block
from prism_nodes.solana_json import read_block
from prism_runtime.kafka.clients import Publisher
from tests.support.waiting import wait_for

PROJECTIONS = [topic.table for topic in topics.TOPICS if topic.family and topic.table]


def snapshot(stack, tables=PROJECTIONS, less=()):
    """Every column of every row, in an order that does not depend on how they were written."""
    sql = "SELECT (to_jsonb(t) - %s::text[])::text AS row FROM {} t ORDER BY 1"
    return {t: [row["row"] for row in stack.query(sql.format(t), list(less))] for t in tables}


def status(stack, chain_id=0):
    query = "SELECT * FROM {} WHERE chain_id = %s"
    rows = stack.query(query.format("chains"), chain_id)
    if rows and "complete_from" not in rows[0]:  # a release kept its range there
        rows = stack.query(query.format("chains JOIN watermarks USING (chain_id)"), chain_id)
    for row in rows:
        row.pop("finality", None)  # it holds times
    return rows[0] if rows else {"complete_through": None, "gaps": []}


def gaps(stack):
    return [(gap["from"], gap["to"]) for gap in status(stack)["gaps"]]


def wait_complete(stack, height, chain_id=0):
    """The status once the watermark has reached this height."""

    def reached():
        now = status(stack, chain_id)
        return (now["complete_through"] or -1) >= height and now

    return wait_for(reached, f"the watermark to reach {height}")


def publish(stack, *blocks):
    """Onto the raw topic, as ingest would."""
    publisher = Publisher(stack.settings)
    for block in blocks:
        publish_block(publisher, read_block(block.to_json(), block.slot))
