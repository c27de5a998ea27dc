"""The ledger's part of a rebuild: one step before the other tables' and one after."""

from prism_core import topics
from prism_domain.ledger.posting import differing_entries, post_blocks
from prism_domain.retention.forgetting import forget_books
from prism_domain.retention.limits import PAUSE_RETENTION
from prism_domain.store.locks import own_watermark, share_rows
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_ops.migrate import upgrade_tables
from prism_ops.rebuild.replay import check_changes, replay_topic
from prism_runtime.kafka.clients import require_topics
from prism_runtime.postgres.connection import Connection, column, connect
from prism_runtime.settings import Settings
from prism_writer.ledger_topics import LedgerTopics

_CHAINS = "SELECT chain_id FROM chains WHERE EXISTS (TABLE watched_addresses)"
_CHECKED = """
SELECT height FROM block_checks WHERE chain_id = %s AND height > %s ORDER BY height LIMIT 200
"""


def restore_ledger(settings: Settings) -> int:
    """From the topics that never expire. Returns how many entries and kept rows it changed."""
    require_topics(settings)
    upgrade_tables(settings.database)
    with connect(settings, own_session=True) as connection:
        connection.execute(PAUSE_RETENTION)
        ledger = LedgerTopics(settings, waiting=lambda: require_topics(settings))
        replay_topic(settings, topics.JOURNAL, Store(connection, range_size(settings)))
        changed = ledger.restore(connection)
        check_changes(connection)
        for chain_id in column(connection, _CHAINS) if settings.wallet_retention_days else ():
            forget_books(connection, chain_id, settings.wallet_retention_days)
    return changed


def post_again(settings: Settings) -> int:
    """Mends entries from their stored blocks, since the topics have only the final ones."""
    with connect(settings) as connection:
        mended = sum(_post_chain(connection, chain_id) for chain_id in column(connection, _CHAINS))
        if mended:
            check_changes(connection)
    return mended


def _post_chain(connection: Connection, chain_id: int) -> int:
    mended, heights = 0, [-1]
    while heights := column(connection, _CHECKED, [chain_id, heights[-1]]):
        if found := differing_entries(connection, chain_id, heights):
            with connection.transaction():
                connection.execute(share_rows(chain_id))
                connection.execute(own_watermark(chain_id))
                post_blocks(connection, chain_id, {height for height, *_ in found}, news=False)
            mended += len(found)
    return mended
