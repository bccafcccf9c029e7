"""Feeds an AsyncBolt, whose event loop has a thread of its own.

1. Each task inherits the context in which its input was opened, and so its own anchor.
2. At the cap the reading thread waits, so input backs up into Storm while the watchdog keeps the heartbeat.
3. A task that was cancelled never acks, even if it swallows the cancellation.
4. What must end the process is raised again on the reading thread.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyshell.components.bolt_loop import CURRENT, BoltLoop
from pyshell.components.holding import check_positive, time_allowed
from pyshell.components.hooks import check_hooks
from pyshell.errors import UsageError
from pyshell.protocol.tuples import TICK_STREAM, Tuple
from pyshell.runtime.session import Session

if TYPE_CHECKING:
    from pyshell.components.async_bolt import AsyncBolt


class AsyncLoop(BoltLoop):
    bolt: AsyncBolt

    def __init__(self, bolt: AsyncBolt, session: Session) -> None:
        super().__init__(bolt, session)
        self._events = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._events.run_forever, name="pyshell-asyncio", daemon=True)
        # The event loop's own references are weak. A task that has timed out is no longer wanted.
        self._tasks: set[asyncio.Task[None]] = set()
        self._wanted: set[asyncio.Task[None]] = set()
        self._running = 0
        self._task_seconds = 0.0
        self._task_ended = threading.Condition()
        self._fatal: BaseException | None = None

    def start(self) -> None:
        bolt, handshake = self.bolt, self.session.handshake
        check_hooks(bolt, awaited=True)
        self._thread.start()
        self._call_and_wait(bolt.initialize, handshake.conf, handshake.context)
        if not isinstance(bolt.concurrency, int) or bolt.concurrency < 1:
            raise UsageError(
                f"{type(bolt).__name__}.concurrency must be a whole number above 0, not {bolt.concurrency!r}."
            )
        check_positive(bolt, "timeout")
        self._timeout = bolt.timeout or time_allowed(self)

    def handle(self, frames: list[Any]) -> None:
        try:
            self.feed(frames, self._submit, settle_on_return=False)
        finally:
            CURRENT.set(None)
        self._raise_fatal()

    def stop(self) -> None:
        try:
            self._call_and_wait(_cancel, self._tasks)
            self._call_and_wait(self.bolt.close)
            self._call_and_wait(lambda: _cancel(asyncio.all_tasks() - {asyncio.current_task()}))
        finally:
            self._events.call_soon_threadsafe(self._events.stop)
            self._thread.join()
            self._events.close()
        self._raise_fatal()

    def process_seconds(self) -> float:
        return self._task_seconds

    def _on_tick(self, tick: Tuple) -> None:
        CURRENT.set((tick.id,) if self.bolt.auto_anchor else ())
        self._submit(tick)

    def _submit(self, tup: Tuple) -> None:
        with self._task_ended:
            while self._running >= self.bolt.concurrency and self._fatal is None:
                self._task_ended.wait()
            if self._fatal is not None:
                return
            self._running += 1
        self._events.call_soon_threadsafe(self._spawn, tup)

    def _raise_fatal(self) -> None:
        fatal, self._fatal = self._fatal, None
        if fatal is not None:
            raise fatal

    def _call_and_wait(self, handler: Callable[..., object], *arguments: object) -> None:
        async def outcome() -> BaseException | None:
            try:
                await _call(handler, *arguments)
            except BaseException as error:  # SystemExit would end the event loop, and leave us waiting.
                return error
            return None

        if error := asyncio.run_coroutine_threadsafe(outcome(), self._events).result():
            raise error

    # The rest runs on the event loop.

    def _spawn(self, tup: Tuple) -> None:
        task = self._events.create_task(self._work_on(tup))
        timer = self._events.call_later(self._timeout, self._time_out, task, tup)
        self._tasks.add(task)
        self._wanted.add(task)
        started = self.session.clock()

        def forget(task: asyncio.Task[None]) -> None:
            timer.cancel()
            self._task_seconds += self.session.clock() - started
            self._tasks.discard(task)
            self._wanted.discard(task)
            self.session.progress += 1
            with self._task_ended:
                self._running -= 1
                self._task_ended.notify()

        task.add_done_callback(forget)

    async def _work_on(self, tup: Tuple) -> None:
        failure = None
        try:
            await _call(self.bolt.process_tick if tup.stream == TICK_STREAM else self.bolt.process, tup)
        except Exception as error:
            failure = error
        except asyncio.CancelledError as cancellation:
            failure = RuntimeError("Something that the task waited for was cancelled.")
            failure.__cause__ = cancellation
        except BaseException as error:
            self._fatal = self._fatal or error
            return
        self._conclude(asyncio.current_task(), tup, failure)

    def _time_out(self, task: asyncio.Task[None], tup: Tuple) -> None:
        name = type(self.bolt).__name__
        self._conclude(task, tup, TimeoutError(f"Cancelled after {self._timeout:g} s ({name}.timeout)."))
        task.cancel()

    def _conclude(self, task: Any, tup: Tuple, failure: Exception | None) -> None:
        if task not in self._wanted or self.session.stopping:
            return
        self._wanted.remove(task)
        try:
            if failure is not None:
                self.on_exception(failure, [tup])
            if tup.stream == TICK_STREAM:
                self.settle(tup, "ack")
                self.ticks += 1
            elif failure is None and self.bolt.auto_ack:
                self.settle(tup, "ack")
        except Exception as error:
            self._fatal = self._fatal or error


async def _cancel(tasks: set[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _call(handler: Callable[..., object], *arguments: object) -> None:
    result = handler(*arguments)
    if inspect.isawaitable(result):
        await result
