"""A spout of numbers that tells the test how each was settled."""

from journal import FOLDER, note

from pyshell import SourceSpout, Stream


class Counted(SourceSpout):
    outputs = ["number", Stream(["number"], "dead")]

    def __init__(self, total):
        self.total = total
        self.acked, self.given_up = [], []
        self.fails = self.timeouts = 0

    def initialize(self, conf, context):
        note(self, "ready")

    def source(self):
        for number in range(self.total):
            self.before(number)
            yield [number]

    def before(self, number):
        """A place for the source to wait."""

    def on_ack(self, message):
        self.acked += message.values

    def on_fail(self, message):
        self.fails += 1
        self.timeouts += message.timed_out

    def on_give_up(self, message):
        self.given_up += message.values

    def next_tuple(self):
        if self.finished and not (FOLDER / "finished").exists():
            (FOLDER / "finished").touch()
            settled = {"acked": self.acked, "given_up": self.given_up}
            note(self, "finished", fails=self.fails, timeouts=self.timeouts, **settled)
