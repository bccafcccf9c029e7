from pyshell import Bolt


class Split(Bolt):
    def process(self, tup):
        words = tup["sentence"].split()
        for word in words:
            self.emit([word])
        self.report_metric("words", len(words))


if __name__ == "__main__":
    Split().run()
