"""The spout for RabbitMQ."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pyshell.components.settings import COUNT_FROM_0, check_settings, optional
from pyshell.components.spouts.cache import REPORTED_CHARS
from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.message import Message, excerpt
from pyshell.components.spouts.retry import Backoff
from pyshell.errors import UsageError
from pyshell.sources.broker import POLL_SECONDS, BrokerReader, BrokerSpout, Lease

MAX_PREFETCH = 2**16 - 1
# Until the size of the messages is known.
FIRST_PREFETCH = 16
STREAM_OFFSET = "x-stream-offset"
RECONNECT = Backoff(first=0.5, cap=5.0)


class RabbitDelivery(NamedTuple):
    """What `RabbitSpout.decode` gets.

    Attributes:
        body: The message's body.
        routing_key: The key that it was published with.
        exchange: The exchange that it was published to.
        redelivered: Whether the broker may have delivered it before.
        properties: pika's `BasicProperties`.
    """

    body: bytes
    routing_key: str = ""
    exchange: str = ""
    redelivered: bool = False
    properties: Any = None


class RabbitSpout(BrokerSpout):
    """Reads a queue, and leaves each message open at the broker until it is acked or given up.

    Args:
        url: "amqp://USER:PASSWORD@HOST:PORT/VHOST", or the same with amqps.
        queue: A classic or quorum queue that exists.

    Attributes:
        delivery_limit: The limit that a quorum queue has, or None if it has none. The broker does not say.
            Default: 20.
    """

    outputs: Sequence[Any] = ["body"]
    url = ""
    queue = ""
    delivery_limit: int | None = 20

    def __init__(self, url: str | None = None, queue: str | None = None) -> None:
        self._set(url=url, queue=queue)

    def decode(self, delivery: RabbitDelivery, /) -> Sequence[Any] | None:
        """Returns the values to emit, or None to skip the message. By default its body as UTF-8 text.

        An error of bad data, such as ValueError or KeyError, gives the message up. Any other is retried.

        Args:
            delivery: The message.
        """
        return [delivery.body.decode()]

    def _make_policy(self, loop: SpoutLoop) -> RabbitReader:
        return RabbitReader(loop)


class Channel(Lease):
    """Delivery tags count from 1 on every channel, so an old tag would confirm some other message."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.cancelled = False
        channel.add_on_cancel_callback(self._on_cancel)
        # The present consumer's prefetch, and the tags that count against it.
        self.prefetch = 0
        self.open: set[int] = set()
        self.last_deliveries: set[int] = set()

    def why_lost(self, number: int) -> str | None:
        return "RabbitMQ's delivery limit was reached" if number in self.last_deliveries else None

    def _on_cancel(self, frame: object) -> None:
        self.cancelled = True


class RabbitReader(BrokerReader):
    spout: RabbitSpout
    _connection: Any = None

    def prepare(self) -> None:
        spout = self.spout
        self.require("url", "queue")
        check_settings(spout, delivery_limit=optional(COUNT_FROM_0))
        self._pika = self.import_client("pika", "pika")
        # It logs every step of a connection, and several tracebacks for a failure that we report once.
        logger = logging.getLogger("pika")
        logger.setLevel(logger.level or logging.CRITICAL)
        url = self.session.handshake.secrets.fill(spout.url)
        try:
            if not url.startswith(("amqp://", "amqps://")):
                raise ValueError
            self._parameters = self._pika.URLParameters(url)
        except (ValueError, TypeError):
            # Without the URL or pika's words about it, since it holds a password.
            raise UsageError(
                f"The url of {type(spout).__name__} must look like amqp://USER:PASSWORD@HOST:PORT/VHOST, "
                "with special characters percent-encoded."
            ) from None
        allowed = self.session.handshake.number("topology.max.spout.pending", MAX_PREFETCH)
        self._most_prefetch = min(spout.max_pending, int(allowed), MAX_PREFETCH)
        self._failures = 0
        self._mean_bytes = 0.0
        self._may_be_stream = True

    def read(self) -> None:
        while not self.session.closing.is_set():
            try:
                self._connection = self._pika.BlockingConnection(self._parameters)
            except Exception as error:  # Besides its own, pika lets through the errors of DNS and TLS.
                self._back_off(error)
                continue
            try:
                self._consume()
            except self._pika.exceptions.AMQPError as error:
                if self._may_be_stream and STREAM_OFFSET in str(error):
                    self._may_be_stream = False
                else:
                    self._back_off(error)

    def _consume(self) -> None:
        connection, errors = self._connection, self._pika.exceptions
        lease = None
        try:
            lease = Channel(connection.channel())
            while not self.session.closing.is_set():
                self._steer(lease)
                self.catch_up()
                connection.process_data_events(POLL_SECONDS)
                if lease.cancelled:
                    raise errors.AMQPChannelError(
                        "The broker ended the consumer: a timeout, or the queue went."
                    )
                if not lease.channel.is_open:
                    raise errors.AMQPChannelError("The broker closed the channel.")
            self.confirm_settled()
        finally:
            if lease:
                lease.ended = True
            with suppress(errors.AMQPError):
                connection.close()

    def _steer(self, lease: Channel) -> None:
        """Starts and stops the consumer, with a prefetch that fits the cache in bytes too."""
        channel = lease.channel
        fitting = max(self._floor, int(self.spout.max_pending_bytes / max(self._mean_bytes, 1)))
        wanted = min(self._most_prefetch, fitting if self._mean_bytes else FIRST_PREFETCH)
        # A cancel sends back what is on its way, which a quorum queue counts. Nothing is, at the prefetch.
        resize = len(lease.open) >= lease.prefetch and not wanted / 1.5 < lease.prefetch < wanted * 1.5
        if resize or not self.loop.active:
            for tag in channel.consumer_tags:
                channel.basic_cancel(tag)
        if self.loop.active and not channel.consumer_tags and not self.is_full():
            lease.open.clear()
            lease.prefetch = wanted
            channel.basic_qos(prefetch_count=wanted)
            # Only a stream takes this argument. Without it, a stream would look empty.
            arguments = {STREAM_OFFSET: "first"} if self._may_be_stream else None
            channel.basic_consume(self.spout.queue, partial(self._on_delivery, lease), arguments=arguments)
            self._failures = 0

    def _on_delivery(self, lease: Channel, channel: Any, method: Any, properties: Any, body: bytes) -> None:
        name, headers, tag = type(self.spout).__name__, properties.headers or {}, method.delivery_tag
        if self._may_be_stream and STREAM_OFFSET in headers:
            raise UsageError(
                f"{name} cannot read {self.spout.queue!r}: it is a stream, which keeps no acks, so a restart "
                "would lose or repeat messages. Bind a quorum or classic queue to the same exchange."
            )
        message_id = properties.message_id or next(self._numbers)
        limit, count = self.spout.delivery_limit, headers.get("x-delivery-count")
        if limit is not None and method.redelivered and isinstance(count, int) and count >= limit:
            lease.last_deliveries.add(tag)
            self.session.reporter.error(
                f"{name} has message {message_id!r} for the last time (delivery_limit is {limit}). "
                "Unless it is acked on this connection, RabbitMQ dead-letters or drops it: "
                f"{excerpt(body, REPORTED_CHARS)}",
                only_record=True,
            )
        lease.open.add(tag)
        self._mean_bytes += (len(body) + 1 - self._mean_bytes) / (FIRST_PREFETCH if self._mean_bytes else 1)
        delivery = RabbitDelivery(body, method.routing_key, method.exchange, method.redelivered, properties)
        self.take(delivery, message_id, lease, tag)

    def release(self, messages: list[Message], acked: bool) -> None:
        super().release(messages, acked)
        if len(self._settled) == 1:  # The broker sends no more until it hears, so end the client's wait.
            with suppress(Exception):  # If the connection is closing, there is nobody to tell.
                self._connection.add_callback_threadsafe(lambda: None)

    def confirm(self, lease: Channel, number: int, acked: bool) -> None:
        lease.open.discard(number)
        lease.last_deliveries.discard(number)
        if acked:
            lease.channel.basic_ack(number)
        else:
            lease.channel.basic_reject(number, requeue=False)

    def record_details(self, record: RabbitDelivery) -> tuple[Any, Any, Any]:
        return record.body, record.routing_key, record.properties.headers or {}

    def _back_off(self, error: Exception) -> None:
        self._failures += 1
        taken_back = (
            f" The broker takes back {self.cached} open message(s), which a quorum queue counts against its "
            "delivery limit."
        )
        self.session.reporter.error(
            f"{type(self.spout).__name__} cannot read the queue {self.spout.queue!r} at "
            f"{self._parameters.host}:{self._parameters.port}, and keeps trying: {error!r}"
            f"{taken_back if self.cached and self._failures == 1 else ''}"
        )
        self.session.closing.wait(RECONNECT.delay(self._failures))
