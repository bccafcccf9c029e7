from pyshell import Bolt


class Double(Bolt):
    def process(self, tup):
        self.emit([2 * tup["integer"]])


Double().run()
