"""Components that are not pyshell's: Java classes and other multilang programs."""

from __future__ import annotations

from collections.abc import Sequence

from pyshell.components import Stream
from pyshell.errors import UsageError

JavaArgument = bool | int | float | str | bytes


class JavaLong(int):
    """A constructor argument that Java takes as a Long. A plain int is an Integer where it fits one."""


class JavaObject:
    """A class that the worker builds by reflection. Every int in `args` that is no JavaLong fits 32 bits."""

    def __init__(self, class_name: str, *args: JavaArgument) -> None:
        if not isinstance(class_name, str) or not all(
            part.replace("$", "_").isidentifier() for part in class_name.split(".")
        ):
            raise UsageError(f"{class_name!r} is no Java class: give its full name, as in 'com.acme.Parse'.")
        self.class_name = class_name
        self.args = tuple(self._checked(argument) for argument in args)

    def _checked(self, argument: object) -> JavaArgument:
        if not isinstance(argument, JavaArgument):
            raise UsageError(
                f"Storm cannot pass {argument!r} to the constructor of {self.class_name}: "
                "use str, int, float, bool or bytes, and put anything nested in a JSON string."
            )
        if isinstance(argument, int) and not -(2**31) <= argument < 2**31:
            if not -(2**63) <= argument < 2**63:
                raise UsageError(f"{argument} is too big for a Java Long: pass it as a string.")
            return JavaLong(argument)
        return argument


class JavaComponent(JavaObject):
    """A Java spout or bolt, by its class name and constructor arguments."""

    def __init__(self, class_name: str, *args: JavaArgument, outputs: Sequence[str | Stream] = ()) -> None:
        super().__init__(class_name, *args)
        self.outputs = outputs


class ShellComponent:
    """A multilang program in any language, which Storm's own host starts as `command script`."""

    def __init__(self, command: str, script: str, *, outputs: Sequence[str | Stream] = ()) -> None:
        if not all(isinstance(word, str) and word for word in (command, script)):
            raise UsageError(
                "A ShellComponent takes one program and one script, as in ShellComponent('node', 'split.js')."
            )
        self.command = command
        self.script = script
        self.outputs = outputs
