"""Asks ingest about the heights that finality contradicts, or cannot reach."""

import time

from psycopg.rows import class_row

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.pb.pipeline_pb2 import FinalityRequest, JournalEntry, OrphanReport
from prism_domain.coverage.verdict import FOREIGN, ORPHAN, SHORT
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

_AGAIN_SECONDS = 30

# The delay leaves ingest's own withdrawal or refetch time to come. The revision depends on nothing
# that changes while the problem lasts, so several writers, and a repeat, ask for the same.
_ORPHANS = """
SELECT c.chain_id, c.height, CASE c.problem WHEN %(orphan)s THEN c.hash ELSE '' END AS orphan_hash,
    f.hash = '' AS skipped, f.hash AS final_hash,
    greatest((extract(epoch FROM seen_at) * 1e6)::int8, r.revision + 1) AS revision,
    CASE c.problem WHEN %(orphan)s THEN 0 ELSE c.rules_version END AS rules_version
FROM block_checks c JOIN final_blocks f USING (chain_id, height)
LEFT JOIN revisions r USING (chain_id, height)
WHERE NOT (whole AND linked) AND problem IN (%(orphan)s, %(foreign)s, %(short)s)
    AND seen_at < now() - interval '3 s'
ORDER BY c.height DESC LIMIT 50
"""
# The two blocks below each gap, as the upper may be an orphan. Those that the node has cleaned up
# stay for ever, so they take turns.
_BELOW_GAPS = """
SELECT chain_id, below.height FROM chains k, LATERAL (
    SELECT height FROM block_checks
    WHERE chain_id = k.chain_id AND NOT (whole AND linked) AND NOT linked AND height > k.start
) above, LATERAL (
    SELECT height, seen_at FROM block_checks WHERE chain_id = k.chain_id AND height < above.height
    ORDER BY height DESC LIMIT 2
) below
WHERE below.height BETWEEN k.start AND k.finalized AND seen_at < now() - interval '3 s'
    AND NOT EXISTS (SELECT FROM final_blocks WHERE (chain_id, height) = (k.chain_id, below.height))
ORDER BY md5(concat(below.height, floor(extract(epoch FROM now()) / %s))) LIMIT 16
"""


def find_requests(connection: Connection) -> list[OrphanReport | FinalityRequest]:
    problems = {"orphan": ORPHAN, "foreign": FOREIGN, "short": SHORT}
    orphans = connection.cursor(row_factory=class_row(OrphanReport)).execute(_ORPHANS, problems)
    unreached = connection.cursor(row_factory=class_row(FinalityRequest))
    return [*orphans, *unreached.execute(_BELOW_GAPS, [_AGAIN_SECONDS])]


class IngestRequests:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._publisher: Publisher | None = None  # the last round's, which may still be sending
        self._sent: dict[bytes, float] = {}

    def send(self, requests: list[OrphanReport | FinalityRequest]) -> None:
        """Does not wait for Kafka: one that is lost is sent again."""
        now = time.monotonic()
        self._sent = {entry: at for entry, at in self._sent.items() if at > now - _AGAIN_SECONDS}
        publisher = None
        for request in requests:
            if isinstance(request, OrphanReport):
                key, asked = "doubt", JournalEntry(doubt=request)
            else:
                key, asked = "finality", JournalEntry(finality_request=request)
            if (entry := asked.SerializeToString()) not in self._sent:
                self._publisher = publisher = publisher or Publisher(self._settings)
                publisher.send(topics.JOURNAL, f"{chain_name(request.chain_id)}/{key}", entry)
                self._sent[entry] = now
