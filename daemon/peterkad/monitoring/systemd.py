"""Readiness and the watchdog, as sd_notify(3) describes them."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    """Tell the service manager, if there is one. Never waits."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address.startswith(("/", "@")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
