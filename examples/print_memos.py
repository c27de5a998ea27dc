"""Prints each memo as it arrives: python examples/print_memos.py"""

from prism_core import topics
from prism_core.consumer import consume

for memo in consume(topics.MEMO, group="example-memos"):
    print(memo.signature, repr(memo.memo), flush=True)  # repr, since anyone can write a memo
