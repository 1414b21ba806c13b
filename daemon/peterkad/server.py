"""The sockets, the signals and the loop."""

import gc
import logging
import os
import signal
import time
from contextlib import ExitStack, suppress
from typing import Any

import zmq

import peterka
from peterkad import wire
from peterkad.backlog import STEPS, Backlog
from peterkad.control import Control, Later
from peterkad.engine import Engine
from peterkad.errors import UserError
from peterkad.outbox import encode
from peterkad.pump import (
    BACKLOG,
    IDLE,
    REQUESTS,
    SAMPLES,
    SEND_ONLY,
    SUBSCRIPTIONS,
    TICK,
    UNTIL_TICK,
    WOKEN,
    Pump,
)
from peterkad.recipes import Recipe, compile_all, recipes_for
from peterkad.reloading import Reloader
from peterkad.security import Access, access_for
from peterkad.settings import Feed, Settings
from peterkad.sockets import Intake, bind, new_socket
from peterkad.upkeep import Upkeep

log = logging.getLogger("peterka")

_DRAIN_AT_STOP = 2.0  # seconds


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
        outboxes, limits = (self.engine.outbox, self.control.replies), settings.limits
        step = (limits.backlog_mb << 20) // STEPS
        self._pump = Pump(*outboxes, limits.message_bytes, step, settings.daemon.busy_poll)
        self.engine.send_early = self._send
        self._latency: dict[str, Any] = dict.fromkeys(("p50", "p99", "p999"))
        self._intakes: list[Intake] = []
        self._recorded: set[bytes] = set()
        self._started = time.monotonic()
        self._frozen_streams = 0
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
            self._send()
        log.info("stopped")

    def status(self) -> dict[str, Any]:
        engine, control = self.engine, self.control
        counters = engine.counters() | {
            "requests": control.requests,
            "failed_requests": control.failures,
            "lost_replies": self._pump.lost_replies,
            "cut_off": self._backlog.cut_off,
            "disconnects": sum(intake.links.disconnects for intake in self._intakes),
        }
        return {
            "protocol": wire.PROTOCOL,
            "version": peterka.__version__,
            "sent": time.time(),
            "uptime": time.monotonic() - self._started,
            "shard": engine.shard,
            "streams": len(engine.streams),
            "memory": engine.memory,
            "backlog": self._pump.held_bytes(),
            "counters": counters | self._upkeep.counters(),
            "state": self._upkeep.figures(),
            "latency": self._latency,
        }

    def _open(self, cleanup: ExitStack) -> None:
        daemon, limits = self.settings.daemon, self.settings.limits
        cleanup.callback(self.context.term)
        sockets = {}
        for role, kind in (("samples", zmq.SUB), ("estimates", zmq.XPUB), ("control", zmq.ROUTER)):
            sockets[role] = cleanup.enter_context(new_socket(self.context, kind, limits))
            self._upkeep.guard.protect(sockets[role], role)
            self.endpoints[role] = bind(sockets[role], role, getattr(daemon, role), cleanup)
        cleanup.callback(self._close_intakes)
        self._intakes.append(Intake(sockets["samples"]))
        self._connect(daemon.feeds, self._upkeep.guard.access)
        self._outlets = [sockets["estimates"], sockets["control"]]
        readers = self.endpoints["estimates"], self.endpoints["control"]
        self._backlog = Backlog(limits.backlog_mb << 20, self._pump.held_bytes, readers)
        self._woken, self._waker = os.pipe()
        for descriptor in (self._woken, self._waker):
            os.set_blocking(descriptor, False)

    def _watch(self) -> None:
        self._pump.watch(self._woken, self._outlets + [intake.socket for intake in self._intakes])

    def _connect(self, feeds: list[Feed], access: Access | None) -> list[Intake]:
        """Link to the feeds that are new; if one endpoint is bad, to none."""
        limits, linked = self.settings.limits, {intake.feed for intake in self._intakes}
        added = [Intake(new_socket(self.context, zmq.SUB, limits), f) for f in feeds if f not in linked]
        with ExitStack() as undo:
            for intake in added:
                undo.callback(intake.close)
            for intake in added:
                if access and intake.feed:
                    access.introduce(intake.socket, intake.feed)
                intake.connect()
            undo.pop_all()
        self._intakes += added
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
        turn, upkeep, patience = self._pump.turn, self._upkeep, UNTIL_TICK
        self._watch()
        while not self._stopping:
            source, batch = turn(patience)
            if source >= SAMPLES:
                self._take_samples(self._intakes[source - SAMPLES], batch)
            elif source == REQUESTS:
                self.control.answer(batch)
            elif source == SUBSCRIPTIONS:
                self._read_subscriptions(batch)
            elif source == WOKEN:
                self._serve_signals()
            elif source == TICK:
                self._tick()
            elif source == BACKLOG:
                self._backlog.review()
            patience = UNTIL_TICK
            if upkeep.busy:
                self._send()
                patience = 0 if upkeep.work(source == IDLE) else 1  # a millisecond for the disk

    def _send(self) -> None:
        if self._pump.turn(SEND_ONLY)[0] == BACKLOG:
            self._backlog.review()

    def _take_samples(self, intake: Intake, batch: list[list[Any]]) -> None:
        engine = self.engine
        engine.take([[intake.topic, frames[-1]] for frames in batch] if intake.topic else batch)
        while engine.receipts:
            intake.acknowledge(engine.receipts.pop(0))
            self._pump.stir()

    def _read_subscriptions(self, batch: list[list[Any]]) -> None:
        greet = False
        for frames in batch:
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

    def _publish_status(self) -> None:
        self.engine.outbox.add((wire.STATUS_TOPIC, encode(self.status())))
        self._send()
        self._pump.stir()

    def _tick(self) -> None:
        self._latency = self._pump.latency() or self._latency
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
        end = time.monotonic() + _DRAIN_AT_STOP
        while time.monotonic() < end:
            source, batch = self._pump.turn(10)
            if source >= SAMPLES:
                self._take_samples(self._intakes[source - SAMPLES], batch)
            elif source == REQUESTS:
                self.control.answer(batch)
            elif source == WOKEN:
                os.read(self._woken, 4096)
            elif source == BACKLOG:
                self._backlog.review()
            elif source == IDLE:
                break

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
            self._intakes.remove(intake)
            intake.close()
        self._watch()
        dropped = self.engine.reconfigure(settings, recipes)
        self._upkeep.reloaded(access)
        log.info("reloaded %s", settings.path)
        if needs_restart:
            log.warning("these take effect at the next start: %s", ", ".join(needs_restart))
        self.engine.events.add("reloaded", "", "the config was read again")
        return {"kept": len(self.engine.streams), "dropped": dropped, "needs_restart": needs_restart}
