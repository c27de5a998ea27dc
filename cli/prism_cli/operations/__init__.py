"""What the commands do that spans services: importing, replaying, verifying and retrying."""
