"""The same three components, four times: in two styles, under the original library and under pyshell."""

from pyshell import ShellComponent, Stream, Topology

topology = Topology("migration", {"greeting": "hello", "topology.message.timeout.secs": 120})

for library, folder in {"original": "original/", "pyshell": ""}.items():
    for style in ("storm", "pystorm"):
        name, script = f"{library}-{style}", f"{folder}{style}"
        lines = ShellComponent("python3", f"{script}_lines.py", outputs=["line", "extra"])
        split = ShellComponent(
            "python3", f"{script}_split.py", outputs=["word", Stream(["length"], "lengths")]
        )
        count = ShellComponent("python3", f"{script}_count.py", outputs=["value"])
        words = topology.bolt(f"{name}-split", split, topology.spout(f"{name}-lines", lines).shuffle())
        topology.bolt(f"{name}-count", count, [words.fields("word"), words.shuffle(stream="lengths")], tick=1)
