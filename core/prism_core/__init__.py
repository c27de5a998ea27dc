"""What other teams import: the consumer, the topics and their messages."""

__version__ = "0.2.0"
