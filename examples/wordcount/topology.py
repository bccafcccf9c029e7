"""Counts the words of a UTF-8 text: pyshell run topology.py -- [BOOK.txt] [--top N]"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pyshell import Bolt, SourceSpout, Topology, Tuple


class Lines(SourceSpout):
    outputs = ["line"]

    def __init__(self, path: Path) -> None:
        self.path = path

    def source(self) -> Iterator[list[str]]:
        with open(self.path, encoding="utf-8-sig") as file:
            for line in file:
                yield [line]


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup: Tuple) -> None:
        for word in tup["line"].split():
            self.emit([word])


class Count(Bolt):
    def __init__(self, top: int) -> None:
        self.top = top
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup["word"]] += 1

    def close(self) -> None:
        ranked = sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        for word, count in ranked[: self.top or None]:
            print(f"{count:7} {word}")


parser = argparse.ArgumentParser(description="Counts the words of a UTF-8 text.")
parser.add_argument("book", nargs="?", type=Path, default=Path(__file__).with_name("harbour.txt"))
parser.add_argument("--top", type=int, default=10, help="how many words to print; 0 prints them all")
args = parser.parse_args()
if not args.book.is_file():
    parser.error(f"there is no file at {args.book}")

topology = Topology("wordcount")
lines = topology.spout("lines", Lines(args.book))
words = topology.bolt("split", Split(), inputs=lines.shuffle(), parallelism=2)
topology.bolt("count", Count(args.top), inputs=words.fields("word"))
