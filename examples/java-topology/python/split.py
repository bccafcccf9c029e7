from pyshell import Bolt, Tuple


class Split(Bolt):
    def process(self, tup: Tuple) -> None:
        words = tup["sentence"].split()
        for word in words:
            self.emit([word])
        self.report_metric("words", len(words))


if __name__ == "__main__":
    Split().run()
