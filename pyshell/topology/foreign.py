"""Components that are not pyshell's: Java classes and other multilang programs."""

from __future__ import annotations

from collections.abc import Sequence

from pyshell.components import Stream
from pyshell.errors import UsageError

JavaArgument = bool | int | float | str | bytes


class JavaLong(int):
    """An int that a Java constructor gets as a Long. A plain int is an Integer if it fits in 32 bits."""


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
    """A Java spout or bolt. Put its classes in the jar with `--include-jar`.

    Args:
        class_name: The full name of an `ISpout` or `IBolt`.
        *args: Its constructor's arguments: str, int, `JavaLong`, float, bool or bytes.
        outputs: Its streams, as in a Python component's `outputs`.

    Raises:
        UsageError: The name is not a Java class name, or Storm cannot pass an argument.

    Example:
        ```python
        feed = topology.spout("feed", JavaComponent("com.acme.Feed", "eu-1", outputs=["json"]))
        ```
    """

    def __init__(self, class_name: str, *args: JavaArgument, outputs: Sequence[str | Stream] = ()) -> None:
        super().__init__(class_name, *args)
        self.outputs = outputs


class ShellComponent:
    """A multilang program in any language, which Storm starts as `command script` among the project's files.

    Args:
        command: The interpreter, such as "node". There is no shell.
        script: Its one argument.
        outputs: Its streams, as in a Python component's `outputs`.

    Raises:
        UsageError: `command` or `script` is empty or is not text.
    """

    def __init__(self, command: str, script: str, *, outputs: Sequence[str | Stream] = ()) -> None:
        if not all(isinstance(word, str) and word for word in (command, script)):
            raise UsageError(
                "A ShellComponent takes one program and one script, as in ShellComponent('node', 'split.js')."
            )
        self.command = command
        self.script = script
        self.outputs = outputs
