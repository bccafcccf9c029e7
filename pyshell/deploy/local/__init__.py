"""Runs a topology's jar on Storm's LocalCluster."""

from pyshell.deploy.local.run import run_locally
from pyshell.deploy.local.tasks import Counts

__all__ = ["Counts", "run_locally"]
