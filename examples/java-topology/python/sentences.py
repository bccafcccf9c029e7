from collections.abc import Iterator

from pyshell import SourceSpout

SENTENCES = ["the spout is python", "the splitter is python too", "the counter is java"]


class Sentences(SourceSpout):
    def source(self) -> Iterator[list[str]]:
        for sentence in SENTENCES:
            yield [sentence]


if __name__ == "__main__":
    Sentences().run()
