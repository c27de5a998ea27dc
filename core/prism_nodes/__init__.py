"""Asking a node: JSON-RPC over HTTP or a WebSocket, and the blocks that it gives."""
