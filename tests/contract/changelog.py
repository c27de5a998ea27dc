"""The breaks that are made on purpose, each of which has an entry in CHANGELOG.md."""

import re

_COMMENT = re.compile(r"<!-- (.*?) -->", re.DOTALL)


def unannounced(breaks, changelog):
    """An entry names the thing for its readers, and quotes the break in a comment."""
    entries = re.split(r"^(?:- |#)", changelog, flags=re.MULTILINE)

    def announced(found):
        name = found.partition(": ")[0].split()[-1]
        return any(found in _COMMENT.findall(e) and name in _COMMENT.sub("", e) for e in entries)

    return [found for found in breaks if not announced(found)]
