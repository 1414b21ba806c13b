"""What the daemon asks of the system's scheduler, for its loop and for its side processes."""

import os
from collections.abc import Sequence
from contextlib import suppress

from peterkad.errors import UserError

_NICENESS = 10
_ALL_CPUS = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None  # before any pinning


def favour_loop(cpus: Sequence[int]) -> None:
    """Pins only the calling thread: libzmq's own stay free to run beside it."""
    if cpus:
        try:
            os.sched_setaffinity(0, cpus)
        except (OSError, AttributeError):
            raise UserError(f"daemon.cpus: this process cannot be pinned to {list(cpus)}") from None


def give_way(process: int) -> None:
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, _NICENESS)
        if _ALL_CPUS is not None:  # Linux
            os.sched_setaffinity(process, _ALL_CPUS)
            os.sched_setscheduler(process, os.SCHED_BATCH, os.sched_param(0))
