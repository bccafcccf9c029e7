"""The spout for RabbitMQ."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pyshell.components.spouts.loop import SpoutLoop
from pyshell.components.spouts.retry import Backoff
from pyshell.errors import UsageError
from pyshell.sources.broker import POLL_SECONDS, BrokerReader, BrokerSpout, Lease

MAX_PREFETCH = 2**16 - 1
RECONNECT = Backoff(first=0.5, cap=5.0)


class RabbitDelivery(NamedTuple):
    """`properties` is pika's BasicProperties."""

    body: bytes
    routing_key: str = ""
    exchange: str = ""
    redelivered: bool = False
    properties: Any = None


class RabbitSpout(BrokerSpout):
    """Reads a queue, and leaves each message open at the broker until it is acked or given up."""

    outputs: Sequence[Any] = ["body"]
    url = ""
    queue = ""

    def __init__(self, url: str | None = None, queue: str | None = None) -> None:
        self._set(url=url, queue=queue)

    def decode(self, delivery: RabbitDelivery, /) -> Sequence[Any] | None:
        """The values to emit, or None to skip the message. By default its body as UTF-8 text."""
        return [delivery.body.decode()]

    def _make_policy(self, loop: SpoutLoop) -> RabbitReader:
        return RabbitReader(loop)


class Channel(Lease):
    """Delivery tags count from 1 on every channel, so an old tag would confirm some other message."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel


class RabbitReader(BrokerReader):
    spout: RabbitSpout
    _connection: Any = None

    def prepare(self) -> None:
        spout = self.spout
        self.require("url", "queue")
        self._pika = self.import_client("pika", "pika")
        # It logs every step of a connection, and several tracebacks for a failure that we report once.
        logger = logging.getLogger("pika")
        logger.setLevel(logger.level or logging.CRITICAL)
        try:
            if not spout.url.startswith(("amqp://", "amqps://")):
                raise ValueError
            self._parameters = self._pika.URLParameters(spout.url)
        except (ValueError, TypeError):
            # Without the URL or pika's words about it, since it holds a password.
            raise UsageError(
                f"The url of {type(spout).__name__} must look like amqp://USER:PASSWORD@HOST:PORT/VHOST, "
                "with special characters percent-encoded."
            ) from None
        allowed = self.session.handshake.number("topology.max.spout.pending", MAX_PREFETCH)
        self._prefetch = min(spout.max_pending, int(allowed), MAX_PREFETCH)
        self._failures = 0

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
                self._back_off(error)

    def _consume(self) -> None:
        connection, lease = self._connection, Channel(self._connection.channel())
        channel = lease.channel

        def on_delivery(channel: Any, method: Any, properties: Any, body: bytes) -> None:
            delivery = RabbitDelivery(
                body, method.routing_key, method.exchange, method.redelivered, properties
            )
            self.take(delivery, properties.message_id or next(self._numbers), lease, method.delivery_tag)

        try:
            channel.basic_qos(prefetch_count=self._prefetch)
            while not self.session.closing.is_set():
                if not channel.is_open:
                    raise self._pika.exceptions.AMQPChannelError("The broker closed the channel.")
                if not self.loop.active:
                    for tag in channel.consumer_tags:
                        channel.basic_cancel(tag)
                elif not channel.consumer_tags and self.has_room():
                    channel.basic_consume(self.spout.queue, on_delivery)
                    self._failures = 0
                connection.process_data_events(POLL_SECONDS)
                self.confirm_settled()
            self.confirm_settled()
        finally:
            lease.ended = True
            with suppress(self._pika.exceptions.AMQPError):
                connection.close()

    def settle(self, lease: Lease, number: int, acked: bool) -> None:
        super().settle(lease, number, acked)
        if len(self._settled) == 1:  # The broker sends no more until it hears, so end the client's wait.
            with suppress(Exception):  # If the connection is closing, there is nobody to tell.
                self._connection.add_callback_threadsafe(lambda: None)

    def confirm(self, lease: Channel, number: int, acked: bool) -> None:
        if acked:
            lease.channel.basic_ack(number)
        else:
            lease.channel.basic_reject(number, requeue=False)

    def _back_off(self, error: Exception) -> None:
        self._failures += 1
        self.session.reporter.error(
            f"{type(self.spout).__name__} cannot read the queue {self.spout.queue!r} at "
            f"{self._parameters.host}:{self._parameters.port}, and keeps trying: {error!r}"
        )
        self.session.closing.wait(RECONNECT.delay(self._failures))
