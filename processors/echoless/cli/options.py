"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

LOCAL = "127.0.0.1:9092"

Topology = Annotated[Path, typer.Argument(help="The topology file.")]
Brokers = Annotated[str, typer.Option(envvar="ECHOLESS_BROKERS", help="Kafka's HOST:PORT, or several with commas.")]
