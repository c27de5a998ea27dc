"""The commands. Each imports its service only when it runs, so that all start quickly."""
