"""Refuses the monkey-patching of gevent and eventlet.

It turns the threads that send keepalives and read a source into greenlets, which a blocking read starves.
"""

import sys

from pyshell.errors import UsageError

# Each library's record of the modules that it has patched.
_RECORDS = {"gevent.monkey": "saved", "eventlet.patcher": "already_patched"}
_NEEDED_UNPATCHED = {"os", "queue", "select", "signal", "subprocess", "thread", "threading"}


def refuse_green_threads() -> None:
    for module, record in _RECORDS.items():
        if _NEEDED_UNPATCHED.intersection(getattr(sys.modules.get(module), record, ())):
            raise UsageError(
                f"pyshell needs real threads, which {module.partition('.')[0]}'s monkey-patching takes away: "
                "remove the patching, and use an AsyncBolt to wait for many calls at once."
            )
