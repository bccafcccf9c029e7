import storm


class Speaks(storm.BasicBolt):
    def initialize(self, conf, context):
        storm.rpcMetrics("unregistered", 1)
        storm.log("logged by on_storm_py")
        storm.reportError("reported by on_storm_py")


Speaks().run()
