"""The real state code in a hostile world, with Storm and Kafka played by a seeded random generator.

    orders -> split -> totals -> its outbox -> regions
                                            -> a table, which keeps the row with the highest number

`totals` sums by customer, and by customer and minute of event time. `regions` sums what `totals` emits.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

from pyshell.components.spouts.sequences import Sequences
from pyshell.components.stamps import FINISHED, Position, next_stamp, path_step
from pyshell.errors import StoreError
from pyshell.protocol.keys import task_index
from pyshell.protocol.packed_values import pack, unpack
from pyshell.state.catalog import StoredBolt
from pyshell.state.engine import Engine
from pyshell.state.format import EVENT
from pyshell.state.outbox import Outbox
from pyshell.state.pulses import Source
from pyshell.state.store import Fenced, Identity, Store

PARTITIONS, LAG, MINUTE = 2, 25, 60
SETTINGS = SimpleNamespace(lag=LAG, idle_after=1e9, idle_follows_clock=False)


class Crash(BaseException):
    pass


class Refusal(Exception):
    pass


@dataclass(eq=False)
class Tree:
    """One attempt of a message, as Storm's acker follows it."""

    done: object
    open: int = 1
    over: bool = False

    def settle(self, ok):
        self.open -= 1
        if not self.over and (not ok or not self.open):
            self.over = True
            self.done(ok)


@dataclass(eq=False)
class Tup:
    tree: Tree
    values: list
    stamp: list


@dataclass(eq=False)
class Process:
    """It dies with all that it holds."""

    alive: bool = True
    ready: list = field(default_factory=list)


class Bolt:
    def __init__(self, deployment, name, task):
        self.world, self.name = deployment.world, name
        identity = Identity("shop", name, deployment.id, task, deployment.tasks[name])
        sources = {
            "totals": {"orders": Source(PARTITIONS, timed=True)},
            "regions": {"outbox": Source(deployment.readers, timed=True, is_outbox=True)},
        }
        store = Store(self.world.database, identity, self.wait)
        self.engine = Engine(store, self, sources[name], self.world.clock, cache_bytes=1500)

    def wait(self, error, count):
        assert count < 20, error

    def process(self, turn, tup):
        state = turn.read(dict)
        self.world.late += turn.timestamp < self.engine.event_time
        if self.name == "regions":
            _, what, amount = tup.values
            state[what] = state.get(what, 0) + amount
        else:
            _, amount = tup.values
            end = turn.timestamp // MINUTE * MINUTE + MINUTE
            for entry in ("total", str(end)):
                state[entry] = state.get(entry, 0) + amount
            turn.timers.append((EVENT, end, True))
            self.emit(turn, "total", amount, state["total"])
        self.maybe_refuse()

    def on_timer(self, turn, due):
        self.emit(turn, f"minute {due}", turn.read(dict).pop(str(due), 0), None)
        self.maybe_refuse()

    def emit(self, turn, *values):
        turn.emits.append(("default", pack([turn.fields[0], *values]), turn.timestamp))

    def maybe_refuse(self):
        if self.world.fault(0.08):
            raise Refusal

    def failed(self, error, tup):
        if not isinstance(error, Refusal):
            raise error
        if tup:
            tup.tree.settle(False)

    def committed(self, tups, seconds):
        for tup in tups:
            if not self.world.fault(0.03):
                tup.tree.settle(True)


class Deployment:
    def __init__(self, world, serial):
        self.world, self.id = world, f"shop-{serial}-{serial}"
        self.tasks = {name: world.random.randint(1, 3) for name in ("totals", "regions")}
        self.readers = world.random.randint(1, 2)
        # The last of each list is the task's process, and the others are stale ones.
        self.bolts = {(name, task): [] for name, count in self.tasks.items() for task in range(count)}
        self.spouts, self.outboxes = {}, {}
        self.network, self.trees, self.pulses = [], [], {place: [] for place in self.bolts}

    def spout(self, partition):
        if partition not in self.spouts:
            spout = self.spouts[partition] = Process()
            spout.sequences = Sequences("orders", self.world.clock, print, SETTINGS)
            spout.next, spout.unsettled = self.world.offsets[partition], set()
        return self.spouts[partition]

    def reader(self, task):
        if task not in self.outboxes:
            reader = self.outboxes[task] = Process()
            identity = Identity("shop", "totals", self.id, task, self.readers)
            reader.outbox = Outbox(self.world.database, identity)
        return self.outboxes[task]

    def track(self, process, send, acked):
        """Sends a message until it is acked."""

        def attempt():
            self.trees.append(Tree(done))
            send(self.trees[-1])

        def done(ok):
            if process.alive:
                acked() if ok else process.ready.append(attempt)

        process.ready.append(attempt)

    def read_order(self):
        partition = self.world.random.randrange(PARTITIONS)
        spout, log = self.spout(partition), self.world.log[partition]
        if (offset := spout.next) < len(log):
            customers, amount, time = log[offset]
            ticket = spout.sequences.open(Position(str(partition), offset), time)
            spout.next += 1
            spout.unsettled.add(offset)

            def send(tree):
                self.network.append(("split", Tup(tree, [customers, amount], ticket.stamp("default"))))

            self.track(spout, send, lambda: (ticket.close(), spout.unsettled.remove(offset)))

    def read_outbox(self):
        task = self.world.random.randrange(self.readers)
        reader = self.reader(task)
        if (reports := reader.outbox.poll()) is not None:
            self.pulse("regions", "outbox", task, reports)
            for emit in reader.outbox.read():
                self.track_emit(reader, *emit)

    def track_emit(self, reader, part, stream, packed, stamp):
        customer, what, amount, total = unpack(packed)

        def send(tree):
            tree.open += 1
            self.network.append(("regions", Tup(tree, [customer % 2, what, amount], stamp)))
            self.network.append(("table", Tup(tree, [customer, what, amount, total], stamp)))

        self.track(reader, send, lambda: reader.outbox.acked(part))

    def send(self):
        for process in [*self.spouts.values(), *self.outboxes.values()]:
            for attempt in self.world.take(process.ready, 4):
                attempt()

    def pulse_spout(self):
        partition = self.world.random.randrange(PARTITIONS)
        spout = self.spout(partition)
        finished = spout.next == len(self.world.log[partition]) and not spout.unsettled
        self.pulse("totals", "orders", partition, spout.sequences.reports(True, finished))
        if self.world.random.random() < 0.3:
            self.world.offsets[partition] = min(spout.unsettled, default=spout.next)

    def pulse(self, bolt, *pulse):
        for task in range(self.tasks[bolt]):
            if not self.world.fault(0.1):
                self.pulses[bolt, task].append(pulse)

    def deliver(self):
        batches = {}
        for target, tup in self.world.take(self.network, 12):
            if self.world.fault(0.02):
                continue
            if target == "split":
                self.split(tup)
            elif target == "table":
                self.world.write(tup)
            else:
                place = (target, task_index(tup.values[:1], self.tasks[target]))
                batches.setdefault(place, []).append((tup, tup.values[:1], tup.stamp))
        for place, inputs in batches.items():
            self.in_bolt(place, lambda engine, inputs=inputs: engine.apply(inputs))

    def split(self, tup):
        (customers, amount), counts = tup.values, {}
        for customer in customers:
            tup.tree.open += 1
            stamp = next_stamp(tup.stamp, path_step("split", "default"), counts)
            self.network.append(("totals", Tup(tup.tree, [customer, amount], stamp)))
        tup.tree.settle(not self.world.fault(0.1))

    def wake(self):
        place = self.world.random.choice(list(self.bolts))
        pulses, self.pulses[place] = self.pulses[place], []

        def work(engine):
            for pulse in pulses:
                engine.hear(*pulse)
            engine.fire_timers()
            engine.commit()

        self.in_bolt(place, work)

    def in_bolt(self, place, work):
        processes, process = self.bolts[place], None
        try:
            if not processes or self.world.fault(0.03):
                processes.append(Bolt(self, *place))
            process = self.world.random.choice(processes) if self.world.fault(0.5) else processes[-1]
            work(process.engine)
        except (Crash, Fenced):
            if process:
                processes.remove(process)

    def time_out(self):
        self.trees = [tree for tree in self.trees if not tree.over]
        # Once the faults stop, only a tree that has lost a tuple times out.
        stalled = not self.network and self.world.random.random() < 0.3
        for tree in self.trees if stalled else self.trees[: self.world.fault(0.3)]:
            tree.settle(False)

    def kill_spout(self):
        processes = self.world.random.choice([self.spouts, self.outboxes])
        if processes and self.world.fault(0.1):
            processes.pop(self.world.random.choice(list(processes))).alive = False

    def step(self):
        actions = [self.read_order, self.read_outbox, self.send, self.pulse_spout, self.deliver, self.wake]
        [action] = self.world.random.choices(
            [*actions, self.time_out, self.kill_spout], [4, 2, 4, 2, 6, 4, 1, 1]
        )
        try:
            action()
        except (Crash, StoreError):
            assert action == self.read_outbox


class World:
    def __init__(self, seed, database, orders=60):
        self.random = generator = random.Random(seed)
        self.database, self.now, self.hostile = database, 1e6, True
        self.log = [
            [
                (
                    generator.choices(range(6), k=2),
                    generator.randint(1, 10**6),
                    at * 9 + generator.uniform(0, LAG),
                )
                for at in range(orders // PARTITIONS)
            ]
            for _ in range(PARTITIONS)
        ]
        self.offsets = [0] * PARTITIONS
        self.late, self.table, self.delivered = 0, {}, {}
        self._spoil_commits()

    def clock(self):
        return self.now

    def fault(self, chance):
        return self.hostile and self.random.random() < chance

    def take(self, items, most):
        count = min(len(items), self.random.randint(1, most))
        return [items.pop(self.random.randrange(len(items))) for _ in range(count)]

    def _spoil_commits(self):
        execute = self.database.execute

        def maybe_break():
            if self.fault(0.03):
                raise self.random.choice([Crash, self.database._driver.OperationalError])

        def spoiled(statement, *parameters):
            if statement != "COMMIT":
                return execute(statement, *parameters)
            maybe_break()
            execute(statement)
            maybe_break()

        self.database.execute = spoiled

    def write(self, tup):
        customer, what, _, total = tup.values
        sequence, number, _, _ = tup.stamp
        assert self.delivered.setdefault((sequence, number), tup.values) == tup.values, "an emit changed"
        if what == "total":
            self.table[customer] = max(self.table.get(customer, (0, 0)), (number, total))
        tup.tree.settle(not self.fault(0.05))

    def run(self, steps=900):
        deployments = [Deployment(self, 1)]
        for _ in range(steps):
            self.now += 0.05
            if self.fault(0.004):
                deployments.append(Deployment(self, len(deployments) + 1))
            self.random.choice(deployments[-2:] if self.fault(0.3) else deployments[-1:]).step()
        self.hostile, current = False, deployments[-1]
        for _ in range(20_000):
            self.now += 0.05
            current.step()
            if all(bolts and bolts[-1].engine.status == FINISHED for bolts in current.bolts.values()):
                return self
        raise AssertionError("the topology never finished")

    def stored(self, bolt):
        rows = StoredBolt(self.database, "shop", bolt).rows()
        return {unpack(spelling)[0]: unpack(value) for spelling, value in rows}

    def check(self):
        totals, regions, windows = Counter(), {0: Counter(), 1: Counter()}, set()
        for customers, amount, time in (order for partition in self.log for order in partition):
            for customer in customers:
                minute = f"minute {time // MINUTE * MINUTE + MINUTE}"
                totals[customer] += amount
                regions[customer % 2].update({"total": amount, minute: amount})
                windows.add((customer, minute))
        assert self.stored("totals") == {customer: {"total": total} for customer, total in totals.items()}
        assert self.stored("regions") == regions
        assert {customer: total for customer, (_, total) in self.table.items()} == totals
        closed = [(customer, what) for customer, what, _, _ in self.delivered.values() if what != "total"]
        assert sorted(closed) == sorted(windows)
        assert self.late == 0
