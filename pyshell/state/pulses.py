"""What the spouts' latest pulses add up to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pyshell.components.stamps import ACTIVE, ELSEWHERE, FINISHED, IDLE, RETIRED, TRANSIENT, Report


class Source(NamedTuple):
    """A spout, or an outbox, whose messages reach the bolt."""

    tasks: int
    timed: bool
    is_outbox: bool = False


class Pulses:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.timed = any(source.timed for source in sources.values())
        # The sequences that several tasks read.
        self.shared: set[str] = set()
        self._sources = sources
        self._latest: dict[str, dict[int, list[Report]]] = {name: {} for name in sources}

    def hear(self, source: str, task: int, reports: list[Report]) -> None:
        self._latest[source][task] = reports

    def floors(self) -> dict[str, int]:
        """By sequence. Only one task should read each, but a mistake there must not cost data."""
        floors: dict[str, int] = {}
        for name, tasks in self._latest.items():
            reports = [report for each in tasks.values() for report in each]
            # A task that has yet to emit anything may be about to read the same sequence.
            unstarted = (
                (sequence.startswith(TRANSIENT), floor, status) for sequence, floor, _, status in reports
            )
            if len(tasks) < self._sources[name].tasks or (True, None, ACTIVE) in unstarted:
                continue
            for sequence, floor, _, status in reports:
                if floor is not None:
                    if sequence in floors and status != RETIRED:
                        self.shared.add(sequence)
                    floors[sequence] = min(floor, floors.get(sequence, floor))
        return floors

    def time(self) -> tuple[float, str]:
        """The watermark of all sequences together, and whether they are active, idle or finished."""
        timed, statuses = [], set()
        for name, source in self._sources.items():
            sequences = self._sequences(name)
            statuses |= {status for _, status in sequences}
            timed += sequences if source.timed else []
        if active := [watermark for watermark, status in timed if status == ACTIVE]:
            return min(active), ACTIVE
        newest = max((watermark for watermark, _ in timed), default=-math.inf)
        return newest, FINISHED if statuses <= {FINISHED} else IDLE if self.timed else ACTIVE

    def _sequences(self, name: str) -> list[tuple[float, str]]:
        source, tasks = self._sources[name], self._latest[name]
        if len(tasks) < source.tasks:
            return [(-math.inf, ACTIVE)]
        claims: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for reports in tasks.values():
            for sequence, _, watermark, status in reports:
                if status == RETIRED:
                    continue
                # An outbox's sequences follow the same spouts: one that still looks idle is merely behind.
                group = claims[name if source.is_outbox else sequence]
                if status != ELSEWHERE:
                    group.append((-math.inf if watermark is None else watermark, status))
        return [_slowest(group) for group in claims.values() or [[]]]


def _slowest(claims: list[tuple[float, str]]) -> tuple[float, str]:
    if not claims:  # A partition that no task has been given yet.
        return -math.inf, ACTIVE
    return min(claims)[0], min((status for _, status in claims), key=(ACTIVE, IDLE, FINISHED).index)
