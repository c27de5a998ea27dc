"""The error that a user is meant to read."""


class PrismError(Exception):
    """Ends a command with its message on one line and no traceback."""
