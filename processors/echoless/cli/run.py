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


class Engine(StrEnum):
    native = "native"
    faust = "faust"


def run(
    topology: Topology,
    brokers: Brokers = LOCAL,
    state_dir: Annotated[
        Path, typer.Option(envvar="ECHOLESS_STATE_DIR", help="This worker's own folder. Kafka can rebuild it.")
    ] = STATE_DIR,
    role: Annotated[
        Role, typer.Option(envvar="ECHOLESS_ROLE", help="Only decide what to write, or only deliver the writes.")
    ] = Role.all,
    engine: Annotated[
        Engine, typer.Option(envvar="ECHOLESS_ENGINE", help="Whose consumer holds the guard's partitions.")
    ] = Engine.native,
    metrics: Annotated[
        str,
        typer.Option(
            envvar="ECHOLESS_METRICS",
            metavar="HOST:PORT",
            help="Where to serve /metrics, /healthz and /readyz; or off. auto is 127.0.0.1:9470 or the next free port.",
        ),
    ] = "auto",
) -> None:
    """Run a worker. Start several, and they share the partitions."""
    from echoless.topology import load

    if engine is Engine.faust and role is not Role.deliver:
        from echoless.engine.faust_host.run import launch
    else:
        from echoless.engine.launch import launch

    launch(load(topology), brokers, state_dir, role, metrics)
