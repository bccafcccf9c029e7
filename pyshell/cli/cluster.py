"""The verbs that talk to Nimbus. Results go to stdout; progress goes to stderr."""

import functools
import json
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress
from rich.status import Status
from rich.table import Table
from rich.text import Text

from pyshell.cli.options import Verb, build_options, topology_arguments
from pyshell.cli.submission import Submission, load_aside, submission_options
from pyshell.cli.terminal import console, plain, print_parts
from pyshell.deploy.jar import BuildOptions, build_jar
from pyshell.deploy.nimbus import WINDOWS, ComponentStats, ErrorReport, Nimbus, Summary
from pyshell.deploy.seeds import DEFAULT_PORT, Seeds, find_seeds
from pyshell.deploy.structs import storm_topology
from pyshell.deploy.submit import StartFailed, refuse_taken_name, replace_topology, wait_until_running

WATCH_SECONDS = 2
_PEM = click.Path(path_type=Path, exists=True, dir_okay=False)
# Nimbus takes 32-bit numbers.
_COUNT = click.IntRange(1, 2**31 - 1)

drain_option = click.option(
    "--drain",
    type=click.IntRange(0, 2**31 - 1),
    metavar="SECONDS",
    help="Time for tuples in flight, after the spouts stop. Default: the message timeout.",
)


def cluster_options(verb: Verb) -> Verb:
    """Gives the verb `seeds` and `as_json`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @click.option(
        "--nimbus",
        multiple=True,
        envvar="PYSHELL_NIMBUS",
        metavar="HOST[:PORT],...",
        help=f"Default: PYSHELL_NIMBUS, or else storm.yaml. The default port is {DEFAULT_PORT}.",
    )
    @click.option("--tls", is_flag=True, envvar="PYSHELL_TLS", help="Use TLS. Each --tls-* implies it.")
    @click.option(
        "--tls-ca", type=_PEM, envvar="PYSHELL_TLS_CA", help="Who signed Nimbus's certificate (PEM)."
    )
    @click.option("--tls-cert", type=_PEM, envvar="PYSHELL_TLS_CERT", help="Your certificate (PEM).")
    @click.option("--tls-key", type=_PEM, envvar="PYSHELL_TLS_KEY", help="Its key, if in another file (PEM).")
    @functools.wraps(verb)
    def gathered(**given: Any) -> Any:
        where = [given.pop(key) for key in ("nimbus", "tls", "tls_ca", "tls_cert", "tls_key")]
        return verb(seeds=find_seeds(*where), **given)

    return gathered


@click.command()
@topology_arguments
@submission_options
@click.option("--inactive", is_flag=True, help="Start the workers only; `pyshell activate` starts the rest.")
@click.option(
    "--replace", is_flag=True, help="Kill a topology of this name, once Nimbus accepts the new one."
)
@drain_option
@click.option("--wait", is_flag=True, help="Wait until the components run, or show why they do not.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=180,
    metavar="SECONDS",
    help="For --wait. Default: 180.",
)
@build_options
@cluster_options
def submit(
    file: Path,
    args: tuple[str, ...],
    submission: Submission,
    inactive: bool,
    replace: bool,
    drain: int | None,
    wait: bool,
    timeout: float,
    options: BuildOptions,
    seeds: Seeds,
    as_json: bool,
) -> None:
    """Build a topology's jar and put it on a cluster."""
    topology = load_aside(file, args, options)
    name, config = submission.name_and_config(topology)
    structure = storm_topology(topology, options.interpreter, options.stock_hosts)
    with Nimbus(seeds) as nimbus:  # Before the build, so that a wrong address or name costs no time.
        if not replace:
            refuse_taken_name(nimbus, name)

    with tempfile.TemporaryDirectory(prefix="pyshell-") as scratch:
        jar = Path(scratch, "topology.jar")
        print_parts(build_jar(file, args, jar, options), console(stderr=True))
        with Nimbus(seeds) as nimbus:
            location = _upload(nimbus, jar)
            if replace and name in nimbus.topologies():
                with _busy(f"Replacing {name}: the old one is draining"):
                    replace_topology(nimbus, name, location, structure, config, not inactive, drain)
            else:
                nimbus.submit(name, location, structure, config, active=not inactive)
            if wait:
                _wait(nimbus, name, timeout)
            summary = nimbus.topology(name)
    state = ", inactive" if inactive else ", and it is running" if wait else ""
    _report(summary, as_json, f"Submitted {name} as {summary.id}{state}.")


@click.command("list")
@cluster_options
def list_topologies(seeds: Seeds, as_json: bool) -> None:
    """List the topologies on a cluster."""
    with Nimbus(seeds) as nimbus:
        found = nimbus.topologies().values()
    if as_json:
        _print_json(found)
    elif found:
        rows = [
            (t.name, t.status, t.workers, t.executors, t.tasks, timedelta(seconds=t.uptime)) for t in found
        ]
        _print_table(_table(("name", "status", "workers", "executors", "tasks", "uptime"), rows))
    else:
        click.echo("The cluster has no topologies.")


@click.command()
@click.argument("name")
@click.option("--window", type=click.Choice(list(WINDOWS)), default="all", help="How far back. Default: all.")
@click.option("--watch", is_flag=True, help=f"Read again every {WATCH_SECONDS} seconds, until Ctrl-C.")
@cluster_options
def stats(name: str, window: str, watch: bool, seeds: Seeds, as_json: bool) -> None:
    """Show what each component has emitted, acked and failed, and its latency."""
    screen = console()
    redraw = watch and screen.is_interactive and not as_json
    with Nimbus(seeds) as nimbus, suppress(KeyboardInterrupt):
        if redraw:
            with Live(_stats_table(nimbus.stats(name, window)), console=screen) as live:
                while True:
                    time.sleep(WATCH_SECONDS)
                    live.update(_stats_table(nimbus.stats(name, window)))
        while True:
            rows = nimbus.stats(name, window)
            if as_json:
                _print_json(rows)
            else:
                _print_table(_stats_table(rows))
            if not watch:
                return
            time.sleep(WATCH_SECONDS)


@click.command()
@click.argument("name")
@cluster_options
def errors(name: str, seeds: Seeds, as_json: bool) -> None:
    """Show the errors that Storm has kept of each component, oldest first."""
    with Nimbus(seeds) as nimbus:
        reports = nimbus.errors(name)
    if as_json:
        _print_json(reports)
    elif reports:
        _print_errors(reports, stderr=False)
    else:
        click.echo(plain(f"{name} has reported no errors."))


@click.command()
@click.argument("name")
@cluster_options
def activate(name: str, seeds: Seeds, as_json: bool) -> None:
    """Let a topology's spouts emit."""
    with Nimbus(seeds) as nimbus:
        nimbus.activate(name)
        _report(nimbus.topology(name), as_json, f"Activated {name}.")


@click.command()
@click.argument("name")
@cluster_options
def deactivate(name: str, seeds: Seeds, as_json: bool) -> None:
    """Pause a topology's spouts."""
    with Nimbus(seeds) as nimbus:
        nimbus.deactivate(name)
        _report(nimbus.topology(name), as_json, f"Deactivated {name}.")


def _executors(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    split = [pair.rpartition("=") for pair in pairs]
    if not all(component for component, _, _ in split):
        raise click.BadParameter("write COMPONENT=NUMBER.")
    return {component: _COUNT(number, parameter, context) for component, _, number in split}


@click.command()
@click.argument("name")
@click.option("--workers", type=_COUNT, metavar="N", help="The new number of worker JVMs.")
@click.option(
    "-e",
    "--executors",
    multiple=True,
    callback=_executors,
    metavar="COMPONENT=N",
    help="A component's new number of executors, up to its number of tasks. Repeatable.",
)
@drain_option
@cluster_options
def rebalance(
    name: str, workers: int | None, executors: dict[str, int], drain: int | None, seeds: Seeds, as_json: bool
) -> None:
    """Spread a topology over the cluster anew."""
    with Nimbus(seeds) as nimbus:
        nimbus.rebalance(name, workers, executors, drain)
        _report(nimbus.topology(name), as_json, f"Rebalancing {name}.")


@click.command()
@click.argument("name")
@drain_option
@click.option("--no-wait", is_flag=True, help="Return at once, while the name is still taken.")
@cluster_options
def kill(name: str, drain: int | None, no_wait: bool, seeds: Seeds, as_json: bool) -> None:
    """Take a topology off the cluster."""
    with Nimbus(seeds) as nimbus:
        killed = nimbus.kill(name, drain)
        if not no_wait:
            with _busy(f"Killing {name}: it is draining"):
                nimbus.wait_until_gone(killed)
    _report(killed, as_json, f"{'Killing' if no_wait else 'Killed'} {name}.")


VERBS = (submit, list_topologies, stats, errors, activate, deactivate, rebalance, kill)


def _upload(nimbus: Nimbus, jar: Path) -> str:
    with Progress("Uploading", BarColumn(), DownloadColumn(), console=console(stderr=True)) as progress:
        task = progress.add_task("", total=jar.stat().st_size)
        return nimbus.upload(jar, lambda size: progress.advance(task, size))


def _wait(nimbus: Nimbus, name: str, timeout: float) -> None:
    try:
        with _busy("Waiting") as status:
            wait_until_running(
                nimbus, name, timeout, lambda why: status.update(Text(plain(f"Waiting: {why}")))
            )
    except StartFailed as failure:
        # A component that keeps dying says the same thing each time.
        _print_errors({report.component: report for report in failure.reports[::-1]}.values(), stderr=True)
        raise


def _busy(text: str) -> Status:
    return console(stderr=True).status(Text(plain(text)))


def _report(summary: Summary, as_json: bool, sentence: str) -> None:
    click.echo(json.dumps(asdict(summary)) if as_json else plain(sentence))


def _print_json(rows: Iterable[Summary | ComponentStats | ErrorReport]) -> None:
    click.echo(json.dumps([asdict(row) for row in rows]))


def _print_table(table: Table) -> None:
    """A row to a line, whatever the screen: to fit it, rich would drop names and digits."""
    unbounded = console()
    unbounded.width = 10_000
    unbounded.print(table)


def _print_errors(reports: Iterable[ErrorReport], stderr: bool) -> None:
    for report in reports:
        heading = f"{report.component} at {report.host}:{report.port}, {datetime.fromtimestamp(report.time)}"
        click.secho(plain(heading), bold=True, err=stderr)
        click.echo(plain(report.error.rstrip()) + "\n", err=stderr)


def _stats_table(stats: list[ComponentStats]) -> Table:
    rows = []
    for row in stats:
        latency = "-" if row.latency_ms is None else f"{row.latency_ms:,.1f} ms"
        rows.append(
            (row.component, row.kind, row.executors, row.tasks, row.emitted, row.acked, row.failed, latency)
        )
    return _table(("component", "kind", "executors", "tasks", "emitted", "acked", "failed", "latency"), rows)


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Two columns of words, and then numbers."""
    table = Table(box=None, pad_edge=False)
    for place, title in enumerate(titles):
        table.add_column(title, justify="left" if place < 2 else "right", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else Text(plain(str(cell))) for cell in row))
    return table
