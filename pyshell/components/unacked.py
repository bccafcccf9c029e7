"""A reliable spout's cache, in the shape of pystorm's `unacked_tuples`."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

from pyshell.components.message import Message

if TYPE_CHECKING:
    from pyshell.components.reliable import ReliableLoop

Entry = tuple[list[Any], str | None, int | None, bool]


class Unacked(Mapping[Any, Entry]):
    """A view, because spouts ask for its length in every turn."""

    def __init__(self, loop: ReliableLoop) -> None:
        self._loop = loop

    def __len__(self) -> int:
        return self._loop.cached

    def __iter__(self) -> Iterator[Any]:
        return (message.id for message in self._loop.messages())

    def __getitem__(self, tup_id: Any) -> Entry:
        for message in [*self._loop.failing, *self._loop.messages()]:
            if message.id == tup_id:
                return _entry(message)
        raise KeyError(tup_id)

    def __repr__(self) -> str:
        return repr(self._copy())

    def items(self) -> ItemsView[Any, Entry]:
        return self._copy().items()

    def values(self) -> ValuesView[Entry]:
        return self._copy().values()

    def _copy(self) -> dict[Any, Entry]:
        return {message.id: _entry(message) for message in self._loop.messages()}


def _entry(message: Message) -> Entry:
    return message.values, None if message.stream == "default" else message.stream, message._route.task, False
