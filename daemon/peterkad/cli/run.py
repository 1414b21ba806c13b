"""`peterka run`."""

import re
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peterkad import wire
from peterkad.errors import UserError


def run(
    config: Annotated[Path | None, Argument(help="A TOML file. Without one, any stream is served.")] = None,
    samples: Annotated[
        str | None, Option(metavar="EP", help=f"Samples come in here [{wire.SAMPLES}].")
    ] = None,
    estimates: Annotated[
        str | None, Option(metavar="EP", help=f"Estimates go out [{wire.ESTIMATES}].")
    ] = None,
    control: Annotated[
        str | None, Option(metavar="EP", help=f"Requests and replies [{wire.CONTROL}].")
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Serve only shard I of N, counted from 0.")] = "0/1",
    busy_poll: Annotated[bool, Option("--busy-poll", help="Never sleep: quicker, but takes a core.")] = False,
    cpu: Annotated[list[int] | None, Option(min=0, max=65535, help="Pin the loop to this CPU.")] = None,
) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. SIGHUP reloads the config.

    Example: peterka run plant.toml --samples ipc:///tmp/samples
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # until the loop takes over
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from peterkad.settings import load_settings

    endpoints = {"samples": samples, "estimates": estimates, "control": control}
    settings = load_settings(
        config, {**endpoints, "busy_poll": busy_poll or None, "cpus": tuple(cpu or ()) or None}
    )
    index, count = _shard(shard)

    from peterkad.server import Server

    Server(settings, (index, count)).serve()


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard takes I/N with I from 0 to N - 1, such as 0/3, not {text!r}")
    return int(match[1]), int(match[2])
