"""Reads what components have logged as `says JSON`, which needs nothing of pyshell on their side."""

import json
import re
from collections import defaultdict


def said(log):
    """The decoded lines, in order, by component."""
    by_component = defaultdict(list)
    for component, text in re.findall(r"name:(\S+) says (.*)\n", log):
        by_component[component].append(json.loads(text))
    return by_component
