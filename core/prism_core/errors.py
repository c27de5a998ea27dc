"""The error that a user is meant to read."""


class PrismError(Exception):
    """Ends a command with its message on one line and no traceback."""


class FatalError(PrismError):
    """A restart cannot help. The exit code tells a supervisor so."""

    EXIT_CODE = 78  # EX_CONFIG of sysexits.h
