"""The sockets, the signals and the loop."""

import gc
import logging
import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from time import perf_counter_ns
from typing import Any

import msgspec
import zmq

import peterka
from peterkad import wire
from peterkad.control import Control, Later
from peterkad.engine import Engine
from peterkad.errors import UserError
from peterkad.latency import Latency
from peterkad.outbox import encode
from peterkad.pump import Pump
from peterkad.recipes import Recipe, compile_all, recipes_for
from peterkad.reloading import Reloader
from peterkad.security import Access, access_for
from peterkad.settings import Feed, Settings
from peterkad.sockets import Intake, bind, new_socket
from peterkad.upkeep import Upkeep

log = logging.getLogger("peterka")

_SECOND = 1_000_000_000
_SEND_QUEUE_BYTES = 256 << 20
_DRAIN_AT_STOP = 2 * _SECOND


class Server:
    def __init__(self, settings: Settings, shard: tuple[int, int] = (0, 1)) -> None:
        self.settings = settings
        self.engine = Engine(settings, recipes_for(settings), time.time, shard)
        self.control = Control(self.engine, self._wake)
        self.control.ops |= {"status": lambda _: self.status(), "reload": lambda _: self._reload()}
        self.context = zmq.Context()
        self.endpoints: dict[str, str] = {}
        self._upkeep = Upkeep(self.engine, self.control, self.context)
        self._reloader = Reloader(settings)
        self._latency = Latency()
        self._intakes: list[Intake] = []
        self._poller = select.poll()
        self._recorded: set[bytes] = set()
        self._started = time.monotonic()
        self._lost_replies = self._frozen_streams = 0
        self._stopping = False

    def serve(self) -> None:
        """Run until SIGTERM or SIGINT."""
        with ExitStack() as cleanup:
            self._open(cleanup)
            compile_all(self.engine.recipes)
            self._upkeep.open(self.endpoints["samples"], cleanup)
            self._catch_signals(cleanup)
            self._pin()
            gc.freeze()
            for intake in self._intakes:
                intake.subscribe()
            log.info("ready: %s", ", ".join(f"{role} {where}" for role, where in self.endpoints.items()))
            self._loop()
            self._drain()
            self._upkeep.stop(self.status())
            self.control.finish_deferred()
            self._send_replies()
        log.info("stopped")

    def status(self) -> dict[str, Any]:
        engine, control = self.engine, self.control
        counters = engine.counters() | {
            "requests": control.requests,
            "failed_requests": control.failures,
            "lost_replies": self._lost_replies,
            "disconnects": sum(intake.disconnects for intake in self._intakes),
        }
        return {
            "protocol": wire.PROTOCOL,
            "version": peterka.__version__,
            "sent": time.time(),
            "uptime": time.monotonic() - self._started,
            "shard": engine.shard,
            "streams": len(engine.streams),
            "memory": engine.memory,
            "counters": counters | self._upkeep.counters(),
            "state": self._upkeep.figures(),
            "latency": self._latency.percentiles,
        }

    def _open(self, cleanup: ExitStack) -> None:
        daemon, limits = self.settings.daemon, self.settings.limits
        # A queue is counted in messages, so large estimates get a shorter one.
        largest = max((recipe.estimate_bytes() for recipe in self.engine.recipes.values()), default=1)
        queue = min(limits.send_queue, max(100, _SEND_QUEUE_BYTES // largest))
        limits = msgspec.structs.replace(limits, send_queue=queue)
        cleanup.callback(self.context.term)
        sockets = {}
        for role, kind in (("samples", zmq.SUB), ("estimates", zmq.XPUB), ("control", zmq.ROUTER)):
            sockets[role] = cleanup.enter_context(new_socket(self.context, kind, limits))
            self._upkeep.guard.protect(sockets[role], role)
            self.endpoints[role] = bind(sockets[role], role, getattr(daemon, role), cleanup)
        cleanup.callback(self._close_intakes)
        self._add_intake(Intake(sockets["samples"], limits))
        self._connect(daemon.feeds, self._upkeep.guard.access)
        self._estimates, self._requests = (
            Pump(sockets["estimates"], 1024),
            Pump(sockets["control"], limits.message_bytes),
        )
        self._woken, self._waker = os.pipe()
        for descriptor in (self._woken, self._waker):
            os.set_blocking(descriptor, False)
        for descriptor in (self._woken, self._estimates.descriptor, self._requests.descriptor):
            self._poller.register(descriptor, select.POLLIN)

    def _add_intake(self, intake: Intake) -> None:
        self._intakes.append(intake)
        self._poller.register(intake.pump.descriptor, select.POLLIN)

    def _connect(self, feeds: list[Feed], access: Access | None) -> list[Intake]:
        """Link to the feeds that are new; if one endpoint is bad, to none."""
        limits, linked = self.settings.limits, {intake.feed for intake in self._intakes}
        added = [
            Intake(new_socket(self.context, zmq.SUB, limits), limits, f) for f in feeds if f not in linked
        ]
        with ExitStack() as undo:
            for intake in added:
                undo.callback(intake.close)
            for intake in added:
                if access and intake.feed:
                    access.introduce(intake.socket, intake.feed)
                intake.connect()
            undo.pop_all()
        for intake in added:
            self._add_intake(intake)
        return added

    def _close_intakes(self) -> None:
        for intake in self._intakes:
            intake.close()

    def _catch_signals(self, cleanup: ExitStack) -> None:
        """The loop reads each signal's number from its pipe, so the handlers have nothing to do."""
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def _pin(self) -> None:
        """Only the loop's thread: libzmq's own stay free to run beside it."""
        if cpus := self.settings.daemon.cpus:
            try:
                os.sched_setaffinity(0, cpus)
            except (OSError, AttributeError):
                raise UserError(f"daemon.cpus: this process cannot be pinned to {list(cpus)}") from None

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def _loop(self) -> None:
        poll, busy_poll = self._poller.poll, self.settings.daemon.busy_poll
        requests, estimates, upkeep = self._requests, self._estimates, self._upkeep
        next_tick = perf_counter_ns()
        pending = True  # a socket was left with messages, which its descriptor will not signal again
        while not self._stopping:
            if pending or busy_poll:
                signalled = dict(poll(0))
                if not signalled and not pending:
                    os.sched_yield()
            elif upkeep.busy:
                signalled = dict(poll(1))  # for the disk
            else:
                signalled = dict(poll(max(next_tick - perf_counter_ns(), 0) // 1_000_000 + 1))
            pending = False
            if estimates.descriptor in signalled or not estimates.drained:
                self._read_subscriptions()
            for intake in self._intakes:
                pump = intake.pump
                if pump.descriptor in signalled or not pump.drained:
                    self._serve_samples(intake)
                    pending = pending or not pump.drained
            if requests.descriptor in signalled or not requests.drained:
                self._serve_requests()
            if self._woken in signalled:
                self._serve_signals()
                pending = True
            if perf_counter_ns() >= next_tick:
                next_tick = max(next_tick + _SECOND, perf_counter_ns() + _SECOND // 2)
                self._tick()
                pending = True
            if upkeep.busy and upkeep.work():
                pending = True
            pending = pending or not requests.drained or not estimates.drained

    def _serve_samples(self, intake: Intake) -> None:
        start, engine = perf_counter_ns(), self.engine
        if not (batch := intake.pump.receive()):
            return
        if intake.topic:
            batch = [[intake.topic, *frames[-1:]] for frames in batch]
        engine.take(batch)
        self._estimates.send(engine.outbox)
        self._latency.add(perf_counter_ns() - start, len(batch))
        while engine.receipts:
            intake.acknowledge(engine.receipts.pop(0))

    def _serve_requests(self) -> None:
        start = perf_counter_ns()
        if batch := self._requests.receive():
            self.control.answer(batch)
            self._send_replies()
            self._latency.add(perf_counter_ns() - start, len(batch))

    def _send_replies(self) -> None:
        self._lost_replies += self._requests.send(self.control.replies)
        self._estimates.send(self.engine.outbox)

    def _read_subscriptions(self) -> None:
        greet = False
        for frames in self._estimates.receive():
            if not isinstance(frames[0], bytes):
                continue
            begins, prefix = frames[0][:1] == b"\1", frames[0][1:]
            greet = greet or (begins and prefix == wire.STATUS_TOPIC)
            if prefix.startswith(wire.SAMPLE_PREFIX):
                (self._recorded.add if begins else self._recorded.discard)(prefix)
        self.engine.recording = bool(self._recorded)
        if greet:
            # It tells a new subscriber that its earlier subscriptions have arrived.
            self._publish_status()

    def _serve_signals(self) -> None:
        numbers = os.read(self._woken, 4096)
        if signal.SIGTERM in numbers or signal.SIGINT in numbers:
            self._stopping = True
        elif signal.SIGHUP in numbers:
            self.control.defer(None, self._reload())
        self.control.finish_deferred()
        self._send_replies()

    def _publish_status(self) -> None:
        self.engine.outbox.add((wire.STATUS_TOPIC, encode(self.status())))
        self._estimates.send(self.engine.outbox)
        self._estimates.drained = False

    def _tick(self) -> None:
        self._latency.roll()
        for intake in self._intakes:
            intake.mend()
        self._publish_status()
        self._upkeep.tick(self.status())
        self.engine.outbox.shrink()
        self.control.replies.shrink()
        if len(self.engine.streams) > self._frozen_streams + 100:
            # Otherwise each full collection would walk all the streams while samples wait.
            gc.collect()
            gc.freeze()
            self._frozen_streams = len(self.engine.streams)

    def _drain(self) -> None:
        """Learn from what has already come, for a bounded time."""
        end = perf_counter_ns() + _DRAIN_AT_STOP
        for intake in self._intakes:
            while perf_counter_ns() < end and intake.socket.poll(10):
                self._serve_samples(intake)

    def _reload(self) -> Later:
        return Later(self._reloader.prepare(), self._switch)

    def _switch(self, prepared: tuple[Settings, dict[str, Recipe], list[str]]) -> dict[str, Any]:
        settings, recipes, needs_restart = prepared
        feeds = settings.daemon.feeds
        try:
            access = access_for(settings)
            self._upkeep.guard.check_change(access)
            for intake in self._connect(feeds, access):
                intake.subscribe()
        except UserError as error:
            log.error("reload failed, and the old config runs on: %s", error)
            raise
        for intake in [each for each in self._intakes if each.feed and each.feed not in feeds]:
            self._poller.unregister(intake.pump.descriptor)
            self._intakes.remove(intake)
            intake.close()
        dropped = self.engine.reconfigure(settings, recipes)
        self._upkeep.reloaded(access)
        log.info("reloaded %s", settings.path)
        if needs_restart:
            log.warning("these take effect at the next start: %s", ", ".join(needs_restart))
        self.engine.events.add("reloaded", "", "the config was read again")
        return {"kept": len(self.engine.streams), "dropped": dropped, "needs_restart": needs_restart}
