from pyshell import SourceSpout

SENTENCES = ["the spout is python", "the splitter is python too", "the counter is java"]


class Sentences(SourceSpout):
    def source(self):
        for sentence in SENTENCES:
            yield [sentence]


if __name__ == "__main__":
    Sentences().run()
