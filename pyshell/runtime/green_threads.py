"""Notices the monkey-patching of gevent and eventlet.

It turns the threads that send keepalives and read a source into greenlets, which a blocking read starves.
"""

import sys

# Each library's record of the modules that it has patched.
_RECORDS = {"gevent.monkey": "saved", "eventlet.patcher": "already_patched"}
_NEEDED_UNPATCHED = {"os", "queue", "select", "signal", "subprocess", "thread", "threading"}


def green_threads_problem() -> str | None:
    """What to tell the user, if one of them has patched what pyshell relies on."""
    for module, record in _RECORDS.items():
        if _NEEDED_UNPATCHED.intersection(getattr(sys.modules.get(module), record, ())):
            return (
                f"pyshell needs real threads, which {module.partition('.')[0]}'s monkey-patching takes away: "
                "remove the patching, and use an AsyncBolt to wait for many calls at once."
            )
    return None
