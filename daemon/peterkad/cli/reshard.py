from pathlib import Path
from typing import Annotated

import typer


def reshard(
    old: Annotated[list[Path], typer.Argument(help="The state directory of every old shard.")],
    to: Annotated[
        list[Path],
        typer.Option(metavar="DIR", help="Once per new shard, in order. It may be an old directory."),
    ],
) -> None:
    """Deal saved streams out to another number of shards.

    Stop the daemons first. If this is interrupted, run it again.

    Example: peterka reshard a b c --to a --to b --to c --to d
    """
    from peterkad.state import resharding

    for shard, (folder, streams) in enumerate(zip(to, resharding.reshard(old, to), strict=True)):
        print(f"{streams} streams for --shard {shard}/{len(to)} --state {folder}")
