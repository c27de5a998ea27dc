"""Server-sent events: one hub serves the rows of /api/stream, and the feed of /api/events."""
