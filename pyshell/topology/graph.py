"""Spouts, bolts and the streams between them. A mistake is refused on the line that makes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pyshell.components import Bolt, Component, Spout, Stream, declared_streams
from pyshell.components.reliable import MIN_PENDING_KEY
from pyshell.errors import UsageError
from pyshell.topology.config import (
    TICK,
    checked_component_config,
    checked_config,
    class_config,
    class_parallelism,
    whole_number,
    with_defaults,
)
from pyshell.topology.foreign import JavaArgument, JavaComponent, JavaObject, ShellComponent

Kind = Literal["spout", "bolt"]
Grouping = Literal["shuffle", "fields", "all", "global", "direct", "local_or_shuffle", "none", "custom"]
AnyComponent = Component | JavaComponent | ShellComponent


class Input:
    """A subscription to one stream of `source`."""

    def __init__(
        self,
        source: Node,
        stream: str,
        grouping: Grouping,
        fields: tuple[str, ...] = (),
        custom: JavaObject | None = None,
    ) -> None:
        self.source = source
        self.stream = stream
        self.grouping = grouping
        self.fields = fields
        self.custom = custom


class Node:
    """A declared spout or bolt. Its methods make the inputs of the bolts that read from it."""

    def __init__(
        self,
        name: str,
        kind: Kind,
        component: AnyComponent,
        parallelism: int,
        config: dict[str, Any],
        inputs: tuple[Input, ...],
    ) -> None:
        self.name = name
        self.kind = kind
        self.component = component
        self.parallelism = parallelism
        self.config = config
        self.inputs = inputs
        self.streams: dict[str, Stream] = declared_streams(component)

    def __repr__(self) -> str:
        return f"{self.kind} {self.name!r}"

    def shuffle(self, *, stream: str = "default") -> Input:
        """Spreads the tuples over the tasks."""
        return Input(self, stream, "shuffle")

    def fields(self, *fields: str, stream: str = "default") -> Input:
        """Sends tuples that agree in these fields to the same task."""
        return Input(self, stream, "fields", fields)

    def all(self, *, stream: str = "default") -> Input:
        """Sends every tuple to every task."""
        return Input(self, stream, "all")

    def global_(self, *, stream: str = "default") -> Input:
        """Sends every tuple to the task with the lowest id."""
        return Input(self, stream, "global")

    def direct(self, *, stream: str = "default") -> Input:
        """Lets the emitter name the task."""
        return Input(self, stream, "direct")

    def local_or_shuffle(self, *, stream: str = "default") -> Input:
        """Shuffles among the tasks in the emitter's worker, if it has any."""
        return Input(self, stream, "local_or_shuffle")

    def none(self, *, stream: str = "default") -> Input:
        """Leaves the choice to Storm."""
        return Input(self, stream, "none")

    def custom(self, class_name: str, *args: JavaArgument, stream: str = "default") -> Input:
        """Asks a Java CustomStreamGrouping."""
        return Input(self, stream, "custom", custom=JavaObject(class_name, *args))


class Topology:
    def __init__(self, name: str, config: Mapping[str, Any] | None = None) -> None:
        if not isinstance(name, str) or not name.strip() or set(name) & set("/.:\\"):
            raise UsageError(f"Storm refuses the topology name {name!r}: use text with none of / . : \\")
        self.name = name
        self.config = checked_config(config, f"topology {name!r}")
        self.nodes: dict[str, Node] = {}

    def spout(
        self,
        name: str,
        component: Spout | JavaComponent | ShellComponent,
        *,
        parallelism: int | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> Node:
        config = class_config(component) if config is None else config
        checked = checked_component_config(config, f"spout {name!r}")
        if TICK in checked:
            raise UsageError(f"Storm sends no ticks to a spout: take {TICK} out of the config of {name!r}.")
        return self._add(name, "spout", component, parallelism, checked, ())

    def bolt(
        self,
        name: str,
        component: Bolt | JavaComponent | ShellComponent,
        inputs: Input | Iterable[Input] = (),
        *,
        parallelism: int | None = None,
        tick: float | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> Node:
        owner = f"bolt {name!r}"
        config = class_config(component) if config is None else config
        checked = checked_component_config(config, owner)
        if tick is not None:
            checked[TICK] = whole_number(tick, f"seconds between the ticks of {owner}")
        subscriptions = self._checked_inputs(owner, inputs)
        if not subscriptions and not (checked.get(TICK) or self.config.get(TICK)):
            raise UsageError(f"Nothing reaches {owner}: give it inputs=SOURCE.shuffle(), or a tick.")
        return self._add(name, "bolt", component, parallelism, checked, subscriptions)

    def storm_config(self, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What Storm is given: our defaults, under the topology's keys, under `overrides`."""
        config = checked_config({**self.config, **(overrides or {})}, f"topology {self.name!r}")
        # A reliable spout starts with few messages in flight, which would starve a batch or a window.
        needed = sum(
            node.component._inputs_needed() * (node.config.get("topology.tasks") or node.parallelism)
            for node in self.nodes.values()
            if isinstance(node.component, Bolt)
        )
        if needed:
            config.setdefault(MIN_PENDING_KEY, int(min(needed, 2**31 - 1)))
        return with_defaults(config)

    def _add(
        self,
        name: str,
        kind: Kind,
        component: AnyComponent,
        parallelism: int | None,
        config: dict[str, Any],
        inputs: tuple[Input, ...],
    ) -> Node:
        if not isinstance(name, str) or not name.strip() or name.startswith("__"):
            raise UsageError(f"{name!r} cannot name a {kind}: use text that does not start with '__'.")
        if name in self.nodes:
            raise UsageError(f"There is already a {self.nodes[name]}: give this {kind} another name.")
        _check_component(name, kind, component)
        wanted = class_parallelism(component) if parallelism is None else parallelism
        executors = whole_number(wanted, f"parallelism of {kind} {name!r}")
        self.nodes[name] = Node(name, kind, component, executors, config, inputs)
        return self.nodes[name]

    def _checked_inputs(self, owner: str, inputs: object) -> tuple[Input, ...]:
        listed = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
        checked: dict[tuple[str, str], Input] = {}
        for each in listed:
            if not isinstance(each, Input):
                raise UsageError(
                    f"{owner} has {each!r} as an input, with no grouping: "
                    "call .shuffle() or .fields(...) on what spout() or bolt() returned."
                )
            if self.nodes.get(each.source.name) is not each.source:
                raise UsageError(f"{owner} reads {each.source} of another topology: declare it in this one.")
            _check_subscription(owner, each)
            if (each.source.name, each.stream) in checked:
                raise UsageError(
                    f"{owner} reads stream {each.stream!r} of {each.source.name!r} twice, "
                    "and Storm keeps one grouping for each stream: drop one."
                )
            checked[each.source.name, each.stream] = each
        return tuple(checked.values())


def _check_component(name: str, kind: Kind, component: object) -> None:
    if isinstance(component, type):
        raise UsageError(f"{kind} {name!r} needs an instance, not a class: write {component.__name__}().")
    base, other = (Spout, "bolt") if kind == "spout" else (Bolt, "spout")
    if isinstance(component, base | JavaComponent | ShellComponent):
        return
    if isinstance(component, Spout | Bolt):
        raise UsageError(f"{type(component).__name__} is a {other}: declare {name!r} with {other}().")
    raise UsageError(
        f"{kind} {name!r} cannot be {component!r}: "
        f"give a pyshell.{base.__name__}, a JavaComponent or a ShellComponent."
    )


def _check_subscription(owner: str, subscription: Input) -> None:
    source, name = subscription.source, subscription.stream
    if not source.streams:
        raise UsageError(
            f"{owner} reads {source.name!r}, which declares no outputs: give it outputs = [...]."
        )
    if name not in source.streams:
        raise UsageError(
            f"{owner} reads stream {name!r}, but {source.name!r} has: {', '.join(source.streams)}. "
            "Name one with stream=, or add it to the outputs."
        )
    stream = source.streams[name]
    if subscription.grouping == "fields" and not subscription.fields:
        raise UsageError(f"{owner} groups on no field: name some of {', '.join(stream.fields)}.")
    for field in subscription.fields:
        if not isinstance(field, str):
            raise UsageError(
                f"{owner} groups on {field!r}: give each name by itself, as in fields('a', 'b')."
            )
        if field not in stream.fields:
            raise UsageError(
                f"{owner} groups on {field!r}, but {source.name!r} emits: {', '.join(stream.fields)}"
            )
        if subscription.fields.count(field) > 1:
            raise UsageError(f"{owner} groups on {field!r} twice: name it once.")
    if stream.direct and subscription.grouping != "direct":
        raise UsageError(
            f"Stream {name!r} of {source.name!r} is direct, so {owner} must read it with direct()."
        )
    if subscription.grouping == "direct" and not stream.direct:
        raise UsageError(
            f"{owner} reads stream {name!r} of {source.name!r} with direct(): "
            f"declare it as Stream({list(stream.fields)!r}, name={name!r}, direct=True)."
        )
