"""Webhooks as the commands, the API and the notifier share them."""
