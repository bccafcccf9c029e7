"""The user's classes that may travel. A name in a message is only ever looked up here, never imported."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar, overload

from pyshell.errors import UsageError

ClassT = TypeVar("ClassT", bound=type)


class Registered:
    """Turns an instance into plain data and back. This base serves enums."""

    def __init__(self, cls: Any, name: str) -> None:
        self.cls = cls
        self.name = name

    def take_apart(self, instance: Any) -> list[Any]:
        """The class's name, and then the arguments of `rebuild`."""
        return [self.name, instance.value]

    def rebuild(self, data: Any) -> Any:
        try:
            return self.cls(data)
        except ValueError:
            raise UsageError(f"{self.name} has no member with the value {data!r:.100}.") from None

    def _missing(self, field: str) -> UsageError:
        return UsageError(f"The {self.name} has no value for its field {field!r}: give the field a default.")


class _Dataclass(Registered):
    """Skips `__init__`, as `copy` does, so that `__post_init__` does not change the values a second time."""

    def __init__(self, cls: Any, name: str) -> None:
        import dataclasses  # Slow to import, and the user has done so already.

        super().__init__(cls, name)
        self._no_default = dataclasses.MISSING
        self._fields = {field.name: field for field in dataclasses.fields(cls)}
        self._compared = {name for name, field in self._fields.items() if field.compare}
        self._cached = {key for key in dir(cls) if isinstance(getattr(cls, key, None), cached_property)}
        self._has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)

    def take_apart(self, instance: Any) -> list[Any]:
        if self._has_slots:
            data = {key: getattr(instance, key) for key in self._fields if hasattr(instance, key)}
        elif self._cached:
            data = {key: value for key, value in vars(instance).items() if key not in self._cached}
        else:
            data = vars(instance)
        if data.keys() <= self._compared:
            return [self.name, data]
        # A key counts by its second part alone.
        rest = {key: value for key, value in data.items() if key not in self._compared}
        return [self.name, {key: value for key, value in data.items() if key not in rest}, rest]

    def rebuild(self, data: Any, rest: Any = ()) -> Any:
        data.update(rest)
        if data.keys() != self._fields.keys():
            self._add_defaults(data)
        instance = object.__new__(self.cls)
        if self._has_slots:
            for key in self._fields.keys() & data:
                object.__setattr__(instance, key, data[key])
        else:
            vars(instance).update(data)
        return instance

    def _add_defaults(self, data: dict[str, Any]) -> None:
        for key in self._fields.keys() - data:
            field = self._fields[key]
            if field.default is not self._no_default:
                data[key] = field.default
            elif field.default_factory is not self._no_default:
                data[key] = field.default_factory()
            elif field.init:
                raise self._missing(key)


class _Model(Registered):
    """A pydantic model. Skips validation and `model_post_init`, which ran when it was made."""

    def take_apart(self, instance: Any) -> list[Any]:
        fields = {key: value for key, value in vars(instance).items() if key in self.cls.model_fields}
        data = {**fields, **(instance.model_extra or {})}
        return [self.name, data, sorted(instance.model_fields_set), instance.__pydantic_private__ or {}]

    def rebuild(self, data: Any, given: Iterable[str] = (), private: Any = ()) -> Any:
        cls, fields = self.cls, {}
        for key, field in cls.model_fields.items():
            if key not in data and field.is_required():
                raise self._missing(key)
            fields[key] = data.pop(key) if key in data else field.get_default(call_default_factory=True)
        extra = data if cls.model_config.get("extra") == "allow" else None
        instance = cls.__new__(cls)
        instance.__setstate__(
            {
                "__dict__": fields,
                "__pydantic_extra__": extra,
                "__pydantic_fields_set__": {key for key in given if key in fields or key in (extra or ())},
                "__pydantic_private__": dict(private) if cls.__private_attributes__ else None,
            }
        )
        return instance


BY_CLASS: dict[type, Registered] = {}
BY_NAME: dict[str, Registered] = {}


@overload
def register(cls: ClassT, /, *, name: str | None = None) -> ClassT: ...
@overload
def register(*, name: str | None = None) -> Callable[[ClassT], ClassT]: ...
def register(cls: Any = None, /, *, name: str | None = None) -> Any:
    """Lets instances of a dataclass, an enum or a pydantic model be emitted and kept as state.

    Use it as a decorator or call it, in a module that both the sender and the receiver import.

    Args:
        cls: The class. Its fields may hold any value that `emit` takes.
        name: What stands for the class in messages and in stored state. By default its module and name:
            pass the old one when you move or rename a class.

    Raises:
        UsageError: The class is of another kind, or another class has the name.

    Example:
        ```python
        @pyshell.register
        @dataclass
        class Order:
            customer: str
            amount: Decimal
        ```
    """
    if cls is None:
        return lambda decorated: register(decorated, name=name)
    kind = _kind_of(cls)
    name = _full_name(cls) if name is None else name
    if not isinstance(name, str) or not name:
        raise UsageError(f"register needs text as the name of {cls.__name__}, not {name!r}.")
    # A module that runs again makes a new class of the same full name.
    if name in BY_NAME and _full_name(BY_NAME[name].cls) != _full_name(cls):
        raise UsageError(f"{_full_name(BY_NAME[name].cls)} is registered as {name!r} already.")
    BY_CLASS[cls] = BY_NAME[name] = kind(cls, name)
    return cls


def rebuild(parts: list[Any]) -> Any:
    name = parts[0]
    if name not in BY_NAME:
        raise UsageError(f"No class is registered as {name!r} here: import the module that registers it.")
    return BY_NAME[name].rebuild(*parts[1:])


def _kind_of(cls: object) -> type[Registered]:
    if isinstance(cls, enum.EnumMeta):
        return Registered
    if isinstance(cls, type) and hasattr(cls, "__dataclass_fields__"):
        return _Dataclass
    if isinstance(cls, type) and hasattr(cls, "model_construct"):
        return _Model
    raise UsageError(
        f"register takes a dataclass, an enum or a pydantic 2 model, not {cls!r:.100}. "
        "As a decorator it goes above @dataclass."
    )


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
