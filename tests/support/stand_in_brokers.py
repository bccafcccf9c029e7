"""Brokers in memory, behind the clients' interfaces. The same tests run on the real ones, in `long` runs."""

import itertools
import threading
import time
from collections import deque
from types import SimpleNamespace

import pika
from confluent_kafka import KafkaError, TopicPartition

from tests.support.brokers import unique

NAP = 0.005


class Kafka:
    """One group with one member per topic."""

    servers = "127.0.0.1:1"

    def __init__(self, monkeypatch):
        self.logs, self.offsets, self.errors = {}, {}, {}
        monkeypatch.setattr("confluent_kafka.Consumer", lambda config: Consumer(self, config))

    def topic(self, partitions=1):
        name = unique("topic")
        self.logs[name], self.offsets[name] = [[] for _ in range(partitions)], [-1] * partitions
        self.errors[name] = deque()
        return name

    def publish(self, topic, values, **more):
        for log, value in zip(itertools.cycle(self.logs[topic]), values):
            log.append({"value": value if isinstance(value, bytes) else value.encode(), **more})

    def publish_bad_header(self, topic, value):
        self.publish(topic, [value], headers=[(b"\xff", b"")])

    def committed(self, topic, group):
        return self.offsets[topic]

    def fence(self, topic, instance):
        self.errors[topic].append(KafkaError(KafkaError._FATAL, "Fatal error: Static consumer fenced"))


class Event:
    def __init__(self, topic=None, partition=None, offset=None, value=None, key=None, headers=(), error=None):
        fields = {"topic": topic, "partition": partition, "offset": offset, "value": value, "key": key}
        for name, field in {**fields, "error": error, "timestamp": (0, -1)}.items():
            setattr(self, name, lambda field=field: field)
        self.headers = lambda: [(name if isinstance(name, str) else name.decode(), v) for name, v in headers]


class Consumer:
    topic = None

    def __init__(self, broker, config):
        self.broker, self.config, self.paused = broker, config, False

    def subscribe(self, topics, on_assign, **callbacks):
        (self.topic,) = topics
        self.positions = [max(offset, 0) for offset in self.broker.offsets[self.topic]]
        if self.config["auto.offset.reset"] == "error":
            self.broker.errors[self.topic].append(KafkaError(KafkaError._AUTO_OFFSET_RESET))
        on_assign(self, self.assignment())

    def assignment(self):
        return [TopicPartition(self.topic, number) for number in range(len(self.positions))]

    def pause(self, partitions):
        self.paused = True

    def resume(self, partitions):
        self.paused = False

    def poll(self, timeout):
        if self.topic is None:
            return None
        if errors := self.broker.errors[self.topic]:
            return Event(error=errors.popleft())
        for number, log in enumerate(self.broker.logs[self.topic]):
            if not self.paused and (offset := self.positions[number]) < len(log):
                self.positions[number] += 1
                return Event(self.topic, number, offset, **log[offset])
        time.sleep(min(timeout, NAP))

    def store_offsets(self, offsets):
        for each in offsets:
            self.broker.offsets[self.topic][each.partition] = each.offset

    def committed(self, partitions, timeout):
        return [SimpleNamespace(offset=offset) for offset in self.broker.offsets[partitions[0].topic]]

    def offsets_for_times(self, partitions, timeout):
        return [SimpleNamespace(offset=len(log)) for log in self.broker.logs[partitions[0].topic]]

    def close(self):
        pass


class Rabbit:
    url = "amqp://guest:guest@127.0.0.1:1/"

    def __init__(self, monkeypatch):
        self.queues, self.connections, self.lock = {}, [], threading.RLock()
        monkeypatch.setattr("pika.BlockingConnection", lambda parameters: Connection(self))

    def queue(self, name=None, kind="classic", delivery_limit=20):
        name = name or unique("queue")
        for each in f"{name}.dead", name:
            self.queues[each] = SimpleNamespace(name=each, ready=deque(), kind=kind, limit=delivery_limit)
        return name

    def publish(self, queue, bodies, headers=None):
        for body in bodies:
            body = body if isinstance(body, bytes) else body.encode()
            self.queues[queue].ready.append(SimpleNamespace(body=body, headers=headers or {}, returns=0))

    def _consumers(self, queue):
        return [each for each in self.connections if each.consumer_tags and each.queue.name == queue]

    def state(self, queue):
        with self.lock:
            return len(self.queues[queue].ready), len(self._consumers(queue))

    def drain(self, queue):
        ready = self.queues[queue].ready
        return [ready.popleft().body for _ in range(len(ready))]

    def close_connections(self):
        for connection in list(self.connections):
            connection.close()

    def delete(self, queue):
        with self.lock:
            for connection in self._consumers(queue):
                connection.consumer_tags = []
                connection.open.clear()
                connection.on_cancel(None)
            del self.queues[queue]


class Connection:
    """And its one channel."""

    def __init__(self, broker):
        self.broker, self.is_open, self.consumer_tags = broker, True, []
        self.open, self.tags = {}, itertools.count(1)
        broker.connections.append(self)

    def channel(self):
        return self

    def add_on_cancel_callback(self, callback):
        self.on_cancel = callback

    def add_callback_threadsafe(self, callback):
        pass

    def basic_qos(self, prefetch_count):
        self.prefetch = prefetch_count

    def basic_consume(self, queue, on_delivery, arguments):
        if queue not in self.broker.queues:
            raise pika.exceptions.ChannelClosedByBroker(404, f"NOT_FOUND - no queue {queue!r}")
        if arguments and self.broker.queues[queue].kind != "stream":
            raise pika.exceptions.ChannelClosedByBroker(406, f"invalid arg {next(iter(arguments))!r}")
        self.queue, self.on_delivery, self.counted = self.broker.queues[queue], on_delivery, set()
        self.consumer_tags = ["consumer"]

    def basic_cancel(self, tag):
        self.consumer_tags = []

    def process_data_events(self, timeout):
        with self.broker.lock:
            while (
                self.consumer_tags and self.queue.ready and len(self.counted & {*self.open}) < self.prefetch
            ):
                self._deliver(next(self.tags), self.queue.ready.popleft())
        time.sleep(NAP)

    def _deliver(self, tag, message):
        self.open[tag] = message
        self.counted.add(tag)
        own = {"quorum": {"x-delivery-count": message.returns}, "stream": {"x-stream-offset": 0}}
        properties = pika.BasicProperties(headers=message.headers | own.get(self.queue.kind, {}))
        method = pika.spec.Basic.Deliver("consumer", tag, message.returns > 0, "", self.queue.name)
        self.on_delivery(self, method, properties, message.body)

    def basic_ack(self, tag):
        self.open.pop(tag, None)

    def basic_reject(self, tag, requeue):
        self.broker.queues[f"{self.queue.name}.dead"].ready.append(self.open.pop(tag))

    def close(self):
        with self.broker.lock:
            self.is_open, self.consumer_tags = False, []
            for tag, message in reversed([*self.open.items()]):
                message.returns += 1
                if self.queue.kind == "quorum" and message.returns > self.queue.limit:
                    self.basic_reject(tag, requeue=False)
                else:
                    self.queue.ready.appendleft(self.open.pop(tag))
