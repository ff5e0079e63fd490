"""`echoless run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from echoless.cli.options import LOCAL, Brokers, Topology

STATE_DIR = Path(".echoless")


class Role(StrEnum):
    all = "all"
    guard = "guard"
    deliver = "deliver"


def run(
    topology: Topology,
    brokers: Brokers = LOCAL,
    state_dir: Annotated[
        Path, typer.Option(envvar="ECHOLESS_STATE_DIR", help="This worker's own folder. Kafka can rebuild it.")
    ] = STATE_DIR,
    role: Annotated[
        Role, typer.Option(envvar="ECHOLESS_ROLE", help="Only decide what to write, or only deliver the writes.")
    ] = Role.all,
) -> None:
    """Run a worker. Start several, and they share the partitions."""
    from echoless.engine.launch import launch
    from echoless.topology import load

    launch(load(topology), brokers, state_dir, role)
