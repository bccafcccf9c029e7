"""Revenue per customer and minute, from orders and their payments: pyshell run topology.py"""

import argparse
import json
from decimal import Decimal

from generated import Generated
from table import Save

from pyshell import AggregatingBolt, JoinBolt, Topology, Tuple
from pyshell.sinks import KafkaBolt, KafkaMessage
from pyshell.sources import KafkaRecord, KafkaSpout


class Orders(KafkaSpout):
    outputs = ["order", "customer", "time"]
    time_field, lag = "time", 30

    def decode(self, record: KafkaRecord) -> list[object]:
        order = json.loads(record.value or b"")
        return [order["id"], str(order["customer"]), order["time"]]


class Payments(KafkaSpout):
    outputs = ["order", "amount", "time"]
    time_field, lag = "time", 30

    def decode(self, record: KafkaRecord) -> list[object]:
        payment = json.loads(record.value or b"", parse_float=Decimal)
        if type(payment["amount"]) not in (int, Decimal):
            raise ValueError("the amount is not a number")
        return [payment["order"], Decimal(payment["amount"]), payment["time"]]


class Paid(JoinBolt):
    outputs = ["customer", "amount"]
    within = 600

    def on_match(self, order: Tuple, payment: Tuple) -> None:
        self.emit([order["customer"], payment["amount"]])

    def on_unmatched(self, tup: Tuple) -> None:
        self.declare_counter(f"unmatched.{tup.component}").inc()


class PerMinute(AggregatingBolt):
    outputs = ["customer", "minute", "total"]
    window_seconds = 60

    def initial_state(self) -> Decimal:
        return Decimal(0)

    def add(self, total: Decimal, tup: Tuple) -> Decimal:
        amount: Decimal = tup["amount"]
        return total + amount

    def on_window(self, start: float, end: float, total: Decimal) -> None:
        self.emit([self.key, int(start), total])


class Publish(KafkaBolt):
    def encode(self, tup: Tuple) -> KafkaMessage:
        row = {"customer": tup["customer"], "minute": tup["minute"], "total": str(tup["total"])}
        return KafkaMessage(json.dumps(row), key=tup["customer"])


parser = argparse.ArgumentParser(description="Sums paid orders per customer and minute.")
parser.add_argument("--kafka", metavar="SERVERS", help="read 'orders' and 'payments', and write 'revenue'")
parser.add_argument("--database", default="revenue.db", help="a SQLite file, or a postgresql:// URL")
parser.add_argument("--tasks", type=int, default=1, help="of each spout, of the join and of the window")
parser.add_argument("--idle-after", type=float, default=60, help="seconds until a silent partition is idle")
args = parser.parse_args()

topology = Topology("revenue", config={"pyshell.max.restarts": 5})
sources = []
for name, kind in [("orders", Orders), ("payments", Payments)]:
    spout = kind(args.kafka, name, f"revenue-{name}") if args.kafka else Generated(name, kind.outputs)
    spout.idle_after = args.idle_after
    sources.append(topology.spout(name, spout, parallelism=args.tasks if args.kafka else 1))
paid = topology.bolt("paid", Paid(), [each.fields("order") for each in sources], parallelism=args.tasks)
minutes = topology.bolt("minutes", PerMinute(), paid.fields("customer"), parallelism=args.tasks)
topology.bolt("save", Save(args.database), minutes.global_())
if args.kafka:
    topology.bolt("publish", Publish(args.kafka, "revenue"), minutes.fields("customer"))
