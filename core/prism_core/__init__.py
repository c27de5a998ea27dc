"""What Prism's services share, and the consumer for teams that read its topics."""
