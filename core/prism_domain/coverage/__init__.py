"""The one owner of "complete": checks blocks, grants their heights, and answers for a claim."""
