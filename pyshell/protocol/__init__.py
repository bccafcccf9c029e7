"""Multilang with no I/O: bytes in, messages out."""
