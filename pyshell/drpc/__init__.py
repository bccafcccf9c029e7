"""Requests and replies over Storm's DRPC: `calls` is the topology's side, and `client` the caller's."""
