"""Values that reach a component as Storm credentials, and so stay out of its config and the logs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pyshell.errors import UsageError

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
PLACEHOLDER = rf"\{{secret:({NAME})\}}"


class MissingSecret(UsageError, KeyError):
    """No secret of this name was given."""

    __str__ = UsageError.__str__  # KeyError would put the sentence in quotes.


class Secrets(Mapping[str, str]):
    """The topology's secrets by name. Printing it shows only the names.

    Args:
        values: The text of each secret.
        remedy: What the error for a missing secret advises. `{}` stands for its name.
    """

    def __init__(
        self,
        values: Mapping[str, str] | None = None,
        remedy: str = "set it in the environment and pass --secret {}",
    ) -> None:
        self._values = dict(values or {})
        self._remedy = remedy

    def __getitem__(self, name: str) -> str:
        if name not in self._values:
            raise MissingSecret(f"There is no secret {name!r}: {self._remedy.format(name)}.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<secrets: {', '.join(self)}>"

    def fill(self, setting: Any) -> Any:
        """Returns the setting with each `{secret:NAME}` replaced. Inside a URL the value is percent-encoded.

        Args:
            setting: Text, or a dict whose values are filled in turn. Anything else is returned as it is.

        Raises:
            UsageError: A placeholder names a secret that was not given.

        Example:
            `self.secrets.fill("postgresql://app:{secret:DB_PASSWORD}@db/shop")`
        """
        if isinstance(setting, Mapping):
            return {key: self.fill(value) for key, value in setting.items()}
        if not isinstance(setting, str):
            return setting
        if re.match(r"[A-Za-z][\w+.-]*://", setting):
            from urllib.parse import quote  # Few components need it, and all would wait for it.

            return re.sub(PLACEHOLDER, lambda found: quote(self[found[1]], safe=""), setting)
        return re.sub(PLACEHOLDER, lambda found: self[found[1]], setting)
