"""Under any scheduler, Nimbus holds an executor's off-heap memory against the limit for a worker's heap."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyshell.deploy.release import Release
from pyshell.deploy.structs import components
from pyshell.topology.hosting import OFF_HEAP_KEY

_ON_HEAP_KEY = "topology.component.resources.onheap.memory.mb"
_LIMIT_KEY = "topology.worker.max.heap.size.mb"
_STORMS_DEFAULTS = {_ON_HEAP_KEY: 128, OFF_HEAP_KEY: 0, _LIMIT_KEY: 768}


def with_heap_limit(release: Release, cluster: Mapping[str, Any]) -> Release:
    """With a limit that Nimbus accepts, given the `cluster`'s settings as far as they are known."""

    def number(key: str, own: Mapping[str, Any]) -> float:
        values = (each.get(key) for each in (own, release.config, cluster, _STORMS_DEFAULTS))
        return next(value for value in values if isinstance(value, int | float))

    configs = [json.loads(each.wiring.config or "{}") for each in components(release.structure).values()]
    needed = max(number(_ON_HEAP_KEY, own) + number(OFF_HEAP_KEY, own) for own in configs)
    if needed <= number(_LIMIT_KEY, {}):
        return release
    return replace(release, config={**release.config, _LIMIT_KEY: needed})
