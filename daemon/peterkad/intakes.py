"""Where samples come in: the bound socket, and a link to each feed that binds itself."""

from collections.abc import Sequence
from contextlib import ExitStack

import zmq

from peterkad import wire
from peterkad.mending import LinkWatch
from peterkad.security import Access
from peterkad.settings import Feed, Limits
from peterkad.sockets import connect, new_socket


class Intake:
    """A SUB socket, bound or connected to one feed."""

    def __init__(self, socket: zmq.Socket, feed: Feed | None = None) -> None:
        self.socket, self.feed = socket, feed
        self.topic = feed.stream.encode() if feed and feed.stream else None
        self.links = LinkWatch(socket)

    def acknowledge(self, receipt: bytes) -> None:
        """A subscription is all that can travel back to a publisher."""
        self.socket.subscribe(receipt)
        self.socket.unsubscribe(receipt)


class Intakes:
    def __init__(self, bound: zmq.Socket, limits: Limits) -> None:
        self.all = [Intake(bound)]
        self._context, self._limits = bound.context, limits
        self._subscribed = False
        self._former_disconnects = 0  # of feeds that a reload removed

    @property
    def disconnects(self) -> int:
        return self._former_disconnects + sum(intake.links.disconnects for intake in self.all)

    def follow(self, feeds: Sequence[Feed], access: Access | None) -> None:
        """Be linked to these feeds and no others. If one endpoint is bad, nothing changes."""
        linked, added = {intake.feed for intake in self.all}, []
        with ExitStack() as undo:
            for feed in (each for each in feeds if each not in linked):
                added.append(intake := Intake(new_socket(self._context, zmq.SUB, self._limits), feed))
                undo.callback(intake.links.close)
                if access:
                    access.introduce(intake.socket, feed)
                connect(intake.socket, "daemon.connect", feed.endpoint)
            undo.pop_all()
        for intake in [each for each in self.all if each.feed and each.feed not in feeds]:
            self.all.remove(intake)
            self._former_disconnects += intake.links.disconnects
            intake.links.close()
        self.all += added
        for intake in added if self._subscribed else ():
            intake.socket.subscribe(b"")

    def subscribe(self, shard: tuple[int, int]) -> None:
        """Publishers see this, so it is their sign that the daemon is ready."""
        self._subscribed = True
        for intake in self.all:
            intake.socket.subscribe(b"")
        if shard[1] > 1:
            self.all[0].socket.subscribe(wire.SHARD_PREFIX + b"%d/%d" % shard)
        self.all[0].socket.subscribe(wire.RECEIPT_PREFIX)

    def mend(self) -> None:
        for intake in self.all:
            intake.links.mend(intake.feed.endpoint if intake.feed else None)

    def close(self) -> None:
        for intake in self.all:
            intake.links.close()
