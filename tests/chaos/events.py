"""Holds the log of block events against the chain."""

from collections import defaultdict

_EVER_FOLDED = """
SELECT height FROM manifests m WHERE chain_id = %(chain)s AND height <@ (
    SELECT heights FROM coverage WHERE (chain_id, subject) = (%(chain)s, 'folded')
) AND NOT EXISTS (SELECT FROM block_checks WHERE (chain_id, height) = (m.chain_id, m.height))
UNION SELECT height FROM block_checks WHERE chain_id = %(chain)s AND emitted IS NULL
UNION SELECT height FROM revisions WHERE chain_id = %(chain)s AND before_events IS NOT NULL
"""


def ever_folded(connection, chain_id):
    """The heights whose events have gone with the rest of their bookkeeping."""
    return {height for (height,) in connection.execute(_EVER_FOLDED, {"chain": chain_id})}


def check_events(connection, truth, at_rest=False):
    chain_id, stories = truth.layout.chain_id, defaultdict(list)
    sql = "SELECT height, hash, kind FROM block_events WHERE chain_id = %s ORDER BY sequence"
    for height, block_hash, kind in connection.execute(sql, [chain_id]):
        stories[height, block_hash].append(kind)
    if at_rest:
        folded = ever_folded(connection, chain_id)
        for height, block in truth.blocks.items():
            if block.hash and not (height in folded and truth.is_final(height, block.hash)):
                stories.setdefault((height, block.hash), [])
    return [
        f"block {height} {block_hash} of chain {chain_id} {flaw}: {kinds}"
        for (height, block_hash), kinds in stories.items()
        if (flaw := _flaw(truth, height, block_hash, kinds, at_rest))
    ]


def _flaw(truth, height, block_hash, kinds, at_rest):
    own, orphan = truth.blocks.get(height), truth.orphans.get(height)
    if block_hash not in {block.hash for block in (own, orphan) if block}:
        return "never existed"
    final = truth.is_final(height, block_hash)
    if "finalized" in kinds:
        if "withdrawn" in kinds[kinds.index("finalized") :]:
            return "was withdrawn after it was finalized"
        if not final:
            return "was finalized, and is not final"
    if at_rest:
        if final and kinds.count("finalized") != 1:
            return "is final, and was not finalized once"
        if block_hash != own.hash and kinds[-1] != "withdrawn":
            return "is an orphan, and was not withdrawn"
        if block_hash == own.hash and ("confirmed" not in kinds or kinds[-1] == "withdrawn"):
            return "is on the chain, and was not confirmed"
    return None
