"""The steps of a submit, in the order that keeps a running topology safe."""

import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from pyshell.deploy.connection import NimbusError
from pyshell.deploy.nimbus import POLL_SECONDS, ErrorReport, Nimbus

# An executor counts as up before its Python has loaded, so it is given time to report a failure.
SETTLE_SECONDS = 5


class StartFailed(NimbusError):
    """The topology is on the cluster, but its components do not run."""

    def __init__(self, message: str, reports: list[ErrorReport]) -> None:
        super().__init__(message)
        self.reports = reports


def refuse_taken_name(nimbus: Nimbus, name: str) -> None:
    if name in nimbus.topologies():
        raise NimbusError(f"A topology named {name!r} is already on the cluster: use --replace, or --name.")


def replace_topology(
    nimbus: Nimbus,
    name: str,
    location: str,
    structure: Any,
    config: Mapping[str, Any],
    active: bool,
    drain: int | None,
) -> None:
    """Kills the topology called `name` only once Nimbus has shown that it accepts the successor."""
    # Nimbus has no call that only validates. An inactive topology opens no spout and prepares no bolt.
    trial = f"{name}-trial-{secrets.token_hex(3)}"
    outcome = f"the running {name!r} is untouched"
    try:
        nimbus.submit(trial, location, structure, config, active=False)
        outcome += f", but the inactive {trial!r} may be left: kill it"
        nimbus.wait_until_gone(nimbus.kill(trial, drain=0))
        outcome = f"the old {name!r} may be killed with no successor: see `pyshell list`, and submit again"
        if name in nimbus.topologies():  # One that was killed earlier may have gone by now.
            nimbus.wait_until_gone(nimbus.kill(name, drain))
        nimbus.submit(name, location, structure, config, active)
    except (NimbusError, KeyboardInterrupt) as error:
        raise NimbusError(f"{str(error).rstrip('.') or 'Interrupted'}; {outcome}.") from None


def wait_until_running(nimbus: Nimbus, name: str, timeout: float, waiting: Callable[[str], object]) -> None:
    """Returns when every executor has stayed up with no error. `waiting` hears what is still missing."""
    deadline = time.monotonic() + timeout
    while True:
        obstacle = nimbus.why_not_running(name, SETTLE_SECONDS)
        if reports := nimbus.errors(name):
            culprits = ", ".join(sorted({repr(report.component) for report in reports}))
            raise StartFailed(
                f"{name!r} is submitted, but {culprits} reported an error on starting.", reports
            )
        if obstacle is None:
            return
        if time.monotonic() > deadline:
            raise StartFailed(
                f"{name!r} is submitted, but is not running after {timeout:g} s: {obstacle}.", []
            )
        waiting(obstacle)
        time.sleep(POLL_SECONDS)
