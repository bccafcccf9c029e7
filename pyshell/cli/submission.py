"""What `submit` and the exports share."""

import functools
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pyshell.cli.options import Verb, config_option
from pyshell.deploy.jar import BuildOptions
from pyshell.deploy.loading import load_project
from pyshell.errors import UsageError
from pyshell.topology import Topology


@dataclass(frozen=True)
class Submission:
    name: str | None
    overrides: dict[str, Any]

    def name_and_config(self, topology: Topology) -> tuple[str, dict[str, Any]]:
        name = topology.name if self.name is None else self.name
        # Nimbus makes blob keys of the name, and answers any other character with a bare "internal error".
        if not re.fullmatch(r"[\w -]+", name) or name.isspace():
            raise UsageError(f"A cluster refuses the name {name!r}: use letters, digits, spaces, - and _.")
        return name, topology.storm_config(self.overrides)


def load_aside(file: Path, args: Sequence[str], options: BuildOptions) -> Topology:
    """What the file prints goes to stderr, since a program may be reading stdout."""
    with redirect_stdout(sys.stderr):
        return load_project(file, args, options.project)


def submission_options(verb: Verb) -> Verb:
    """Gives the verb `submission`."""

    @click.option("--name", help="The name on the cluster. Default: the topology's own.")
    @click.option("--workers", type=click.IntRange(min=1), metavar="N", help="The number of worker JVMs.")
    @config_option
    @functools.wraps(verb)
    def gathered(name: str | None, workers: int | None, overrides: dict[str, Any], **given: Any) -> Any:
        overrides = {**overrides, "topology.workers": workers} if workers else overrides
        return verb(submission=Submission(name, overrides), **given)

    return gathered
