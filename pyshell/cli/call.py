"""`pyshell call`."""

import sys

import click

from pyshell.cli.terminal import plain
from pyshell.drpc.calls import DEFAULT_SIZE, SIZE_KEY
from pyshell.drpc.client import DEFAULT_PORT, DEFAULT_TIMEOUT, DRPCClient


@click.command()
@click.argument("function")
@click.argument("text", metavar="[ARGS]", default="")
@click.option(
    "--drpc",
    "servers",
    default="localhost",
    envvar="PYSHELL_DRPC",
    metavar="HOST[:PORT],...",
    help=f"Default: PYSHELL_DRPC, or else localhost. The default port is {DEFAULT_PORT}.",
)
@click.option(
    "--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=f"Default: {DEFAULT_TIMEOUT:g}."
)
@click.option(
    "--max-bytes", default=DEFAULT_SIZE, metavar="N", help=f"The servers' {SIZE_KEY}. Default: 1 MiB."
)
def call(function: str, text: str, servers: str, timeout: float, max_bytes: int) -> None:
    """Call a topology's DRPC function, and print its result.

    ARGS is one piece of text. With - it is read from stdin.
    """
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        text = text.removesuffix("\n")
    with DRPCClient(servers, timeout=timeout, max_bytes=max_bytes) as client:
        result = client.call(function, text)
    print(plain(result) if sys.stdout.isatty() else result)
