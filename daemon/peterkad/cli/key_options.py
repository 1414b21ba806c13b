"""The options with which any command reaches a daemon that has keys."""

from typing import Annotated

from typer import Option

Key = Annotated[
    str | None, Option(metavar="FILE", envvar="PETERKA_KEY", help="Your secret key, from `peterka keygen`.")
]
ServerKey = Annotated[
    str | None, Option(metavar="FILE", envvar="PETERKA_SERVER_KEY", help="The daemon's public key.")
]
