"""Bolts: one loop, and a policy for each way of handling inputs."""
