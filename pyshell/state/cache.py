"""The states that a task has at hand. They stay packed, so that nothing can change one in place."""

from __future__ import annotations

from collections.abc import Iterable

from pyshell.state.store import Changes, Store

# What Python spends on an entry, beside its key and value.
_OVERHEAD = 220
_ABSENT = (0.0, b"")


class Cache:
    def __init__(self, store: Store, most_bytes: int, ttl: float | None) -> None:
        self._store, self._most_bytes, self._ttl = store, most_bytes, ttl
        # The time of the last change, and the value or b"". The least recently changed come first.
        self._entries: dict[bytes, tuple[float, bytes]] = {}
        # The spelling of each changed key.
        self._uncommitted: dict[bytes, bytes] = {}
        # Bytes. It falls below 0 until the next commit.
        self.room = most_bytes

    def __len__(self) -> int:
        return len(self._entries)

    def prefetch(self, keys: Iterable[bytes]) -> None:
        entries = self._entries
        if missing := list({key for key in keys if key not in entries}):
            found = {key: (changed, value) for key, changed, value in self._store.states(missing)}
            for key in missing:
                entry = found.get(key, _ABSENT)
                if entry[1] is not None:
                    entries[key] = entry
                    self.room -= len(key) + len(entry[1]) + _OVERHEAD

    def get(self, key: bytes, now: float) -> bytes:
        """The packed state, or b"" if there is none."""
        if key not in self._entries:
            self.prefetch([key])
        changed, value = self._entries[key]
        return value if self._ttl is None or changed + self._ttl > now else b""

    def put(self, key: bytes, spelling: bytes, value: bytes, now: float) -> None:
        """Follows a `get`. b"" deletes the state."""
        self.room -= len(value) - len(self._entries.pop(key)[1])
        self._entries[key] = (now, value)
        self._uncommitted[key] = spelling

    def collect(self, changes: Changes) -> None:
        """Moves what is uncommitted into `changes`."""
        entries, uncommitted, self._uncommitted = self._entries, self._uncommitted, {}
        for key in sorted(uncommitted):
            changed, value = entries[key]
            if value:
                changes.states.append((key, uncommitted[key], changed, value))
            else:
                changes.deleted_states.append((key,))

    def trim(self) -> None:
        """Follows a commit."""
        if self.room < 0:
            entries, kept = self._entries, iter(self._entries.items())
            while entries and self.room < self._most_bytes / 4:
                key, (_, value) = next(kept)
                self.room += len(key) + len(value) + _OVERHEAD
            self._entries = dict(kept)
