"""Spouts: one loop, and the retry cache as a policy on it."""
