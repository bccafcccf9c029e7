"""What can be asked of a cluster, with plain data for answers."""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyshell.deploy.connection import NimbusError, connect
from pyshell.deploy.seeds import Seeds
from pyshell.deploy.structs import wire

# Nimbus reads at most 1 MiB at a time, over all its connections.
CHUNK_BYTES = 300 * 1024
POLL_SECONDS = 0.5
WINDOWS = {"10m": "600", "3h": "10800", "1d": "86400", "all": ":all-time"}


@dataclass(frozen=True)
class Summary:
    name: str
    id: str
    status: str
    workers: int
    executors: int
    tasks: int
    uptime: int


@dataclass(frozen=True)
class ComponentStats:
    component: str
    kind: str
    executors: int
    tasks: int
    emitted: int
    acked: int
    failed: int
    latency_ms: float | None


@dataclass(frozen=True)
class ErrorReport:
    time: int
    component: str
    host: str
    port: int
    error: str


class Nimbus:
    def __init__(self, seeds: Seeds) -> None:
        self._connection = connect(seeds)
        self._call = self._connection.call

    def __enter__(self) -> "Nimbus":
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def topologies(self) -> dict[str, Summary]:
        found = sorted(self._call("getClusterInfo").topologies, key=lambda each: each.name)
        return {
            t.name: Summary(t.name, t.id, t.status, t.workers, t.executors, t.tasks, t.uptime) for t in found
        }

    def topology(self, name: str) -> Summary:
        topologies = self.topologies()
        if name not in topologies:
            others = f"it has {', '.join(map(repr, topologies))}" if topologies else "it has none"
            raise NimbusError(f"No topology named {name!r} is on the cluster: {others}.")
        return topologies[name]

    def stats(self, name: str, window: str = "all") -> list[ComponentStats]:
        topology_id = self.topology(name).id
        # The page lacks, on Storm 1, the components that have not yet reported.
        declared = self._call("getUserTopology", topology_id)
        executors = self._call("getTopologyInfo", topology_id).executors
        page = self._call("getTopologyPageInfo", topology_id, WINDOWS[window], False)
        reported = {**(page.spouts or {}), **(page.bolts or {})}
        rows = []
        for kind, components in (("spout", declared.spouts), ("bolt", declared.bolts)):
            for component in sorted(components):
                spans = [each.tasks for each in executors if each.component == component]
                tasks = sum(span.last - span.first + 1 for span in spans)
                stats = reported.get(component) or wire.Stats(wire.Counts())
                emitted, acked, failed = (
                    getattr(stats.counts, key) or 0 for key in ("emitted", "acked", "failed")
                )
                latency = getattr(stats.latency, kind).milliseconds if acked else None
                rows.append(
                    ComponentStats(component, kind, len(spans), tasks, emitted, acked, failed, latency)
                )
        return rows

    def errors(self, name: str) -> list[ErrorReport]:
        """The errors that Storm has kept, oldest first."""
        reports = [
            ErrorReport(report.time, component, report.host, report.port, report.text)
            for component, reports in self._details(name).errors.items()
            for report in reversed(reports)
        ]
        return sorted(reports, key=lambda report: report.time)

    def why_not_running(self, name: str, seconds: int) -> str | None:
        """What keeps the topology from having had every executor up for `seconds`, if anything."""
        details = self._details(name)
        if not details.executors:
            supervisors = self._call("getClusterInfo").supervisors
            if not supervisors:
                return "the cluster has no supervisor"
            if all(each.used_slots >= each.slots for each in supervisors):
                return "the cluster has no free worker slot"
            return "Nimbus has not scheduled it" + (f" ({details.scheduling})" if details.scheduling else "")
        silent = sorted({f"{each.host}:{each.port}" for each in details.executors if each.uptime < seconds})
        return f"no word has come from the worker at {' or '.join(silent)}" if silent else None

    def upload(self, jar: Path, sent: Callable[[int], object]) -> str:
        """Puts the jar in Nimbus's inbox and returns its place there. `sent` hears of each chunk's size."""
        location: str = self._call("beginFileUpload")
        with jar.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                self._call("uploadChunk", location, chunk)
                sent(len(chunk))
        self._call("finishFileUpload", location)
        return location

    def submit(
        self, name: str, location: str, structure: Any, config: Mapping[str, Any], active: bool
    ) -> None:
        # A Nimbus that authenticates to ZooKeeper needs a secret for each topology; any other drops it.
        secret = {
            "storm.zookeeper.topology.auth.scheme": "digest",
            "storm.zookeeper.topology.auth.payload": f"{secrets.randbits(63)}:{secrets.randbits(63)}",
        }
        options = wire.SubmitOptions(wire.Status.ACTIVE if active else wire.Status.INACTIVE)
        self._call(
            "submitTopologyWithOpts", name, location, json.dumps({**secret, **config}), structure, options
        )

    def activate(self, name: str) -> None:
        self._steady(name)
        self._call("activate", name)

    def deactivate(self, name: str) -> None:
        self._steady(name)
        self._call("deactivate", name)

    def rebalance(self, name: str, workers: int | None, executors: dict[str, int], drain: int | None) -> None:
        self._steady(name)
        # Storm would ignore an unknown name, or cap the number, in silence.
        tasks = {row.component: row.tasks for row in self.stats(name)}
        for component, wanted in executors.items():
            if component not in tasks:
                raise NimbusError(f"{name!r} has no component {component!r}: it has {', '.join(tasks)}.")
            if 0 < tasks[component] < wanted:
                raise NimbusError(
                    f"{component!r} cannot have {wanted} executors, as it was submitted with "
                    f"{tasks[component]} task(s): submit it again with more."
                )
        self._call("rebalance", name, wire.RebalanceOptions(drain, workers, executors or None))

    def kill(self, name: str, drain: int | None) -> Summary:
        """Stops the spouts now, and the workers after `drain` seconds (default: the message timeout)."""
        topology = self.topology(name)
        self._call("killTopologyWithOpts", name, wire.KillOptions(drain))
        return replace(topology, status="KILLED")

    def wait_until_gone(self, topology: Summary) -> None:
        while any(each.id == topology.id for each in self.topologies().values()):
            time.sleep(POLL_SECONDS)

    def _details(self, name: str) -> Any:
        return self._call("getTopologyInfo", self.topology(name).id)

    def _steady(self, name: str) -> None:
        # In these states Nimbus answers with a bare "internal error".
        status = self.topology(name).status
        if status == "KILLED":
            raise NimbusError(f"{name!r} has been killed and is about to go.")
        if status == "REBALANCING":
            raise NimbusError(
                f"{name!r} is rebalancing: try again when `pyshell list` shows that it is done."
            )
