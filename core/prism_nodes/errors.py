"""The ways in which a node fails to answer."""

METHOD_NOT_FOUND = -32601
# Providers refuse a method with any of these.
_REFUSING_CODES = (-32600, METHOD_NOT_FOUND, -32602)
_REFUSING_STATUSES = (400, 403, 404, 405, 501)


class SourceError(Exception):
    """The node could not be reached, or made no sense."""


class RpcError(SourceError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{message} ({code})")
        self.code = code


class HttpError(SourceError):
    def __init__(self, server: str, status: int) -> None:
        super().__init__(f"{server} answered HTTP {status}")
        self.status = status


class NoSubscription(SourceError):
    """The node would not subscribe, so it has to be polled."""


class RateLimited(SourceError):
    """The endpoint wants fewer requests, or its quota is spent."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def is_refusal(error: SourceError) -> bool:
    """Whether the node is there, and does not offer the method."""
    if isinstance(error, HttpError):
        return error.status in _REFUSING_STATUSES
    return isinstance(error, RpcError) and error.code in _REFUSING_CODES
