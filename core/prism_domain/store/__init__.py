"""From a topic's messages to committed rows."""
