"""Which inputs a task has applied. Memory holds the recent stamps, and the store all over a floor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pyshell.components.stamps import Stamp
from pyshell.protocol.packed_values import pack, unpack
from pyshell.state.store import Changes, Store

MOST_IN_MEMORY = 50_000
# Numbers that lie closer than this are looked up in one query.
_NEAR = 1000


class Applied:
    """Of one sequence. A stamp is (number, path) here."""

    def __init__(self, highest: int, floor: int) -> None:
        # Up to this number, a stamp may be in the store and not in `recent`.
        self.only_stored_to = highest
        self.floor = self.stored_floor = floor
        self.recent: set[tuple[int, str]] = set()
        self.uncommitted: list[tuple[int, str]] = []

    def has(self, stamp: tuple[int, str]) -> bool:
        return stamp[0] < self.floor or stamp in self.recent

    def raise_floor(self, floor: int) -> None:
        if floor > self.floor:
            self.floor = floor
            self.recent = {stamp for stamp in self.recent if stamp[0] >= floor}


class Seen(dict[str, Applied]):
    """By sequence."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __missing__(self, sequence: str) -> Applied:
        applied = self[sequence] = Applied(*self._store.bounds(sequence))
        return applied

    def prepare(self, stamps: Iterable[Stamp]) -> None:
        """Makes `Applied.has` right for these stamps, until the next call."""
        if sum(len(applied.recent) for applied in self.values()) > MOST_IN_MEMORY:
            for applied in self.values():
                applied.only_stored_to = max([applied.only_stored_to, *(each[0] for each in applied.recent)])
                applied.recent = set(applied.uncommitted)
        doubtful = defaultdict(set)
        for sequence, number, path, _ in stamps:
            applied = self[sequence]
            if number <= applied.only_stored_to and not applied.has((number, path)):
                doubtful[sequence].add((number, path))
        for sequence, wanted in doubtful.items():
            applied = self[sequence]
            for low, high in _ranges(sorted(number for number, _ in wanted)):
                for packed in self._store.stamps(sequence, low, high):
                    applied.recent |= wanted.intersection(map(tuple, unpack(packed)))
            applied.raise_floor(self._store.floor(sequence))

    def collect(self, changes: Changes) -> None:
        """Moves what is uncommitted into `changes`."""
        for sequence, applied in self.items():
            if stamps := applied.uncommitted:
                changes.stamps.append((sequence, max(stamps)[0], min(stamps)[0], pack(stamps)))
                applied.uncommitted = []
            if applied.floor > applied.stored_floor:
                changes.floors.append((sequence, applied.floor))
                applied.stored_floor = applied.floor


def _ranges(numbers: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and number - ranges[-1][1] < _NEAR:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges
