"""`echoless console`."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from echoless.cli.options import LOCAL, Brokers, Topology
from echoless.cli.terminal import connect, say
from echoless.errors import UsageError

Port = Annotated[int, typer.Option(min=0, max=65535, help="The console's port; 0 takes any free one.")]
HOST, PORT = "127.0.0.1", 8080


def console(
    topology: Topology,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs logins.")] = HOST,
    port: Port = PORT,
    users: Annotated[
        Path | None, typer.Option(help="A file with lines of NAME:PASSWORD. Otherwise ECHOLESS_CONSOLE_USERS, if set.")
    ] = None,
    brokers: Brokers = LOCAL,
) -> None:
    """Serve the web pages on which people follow a sync, settle its cases and replay its stops."""
    from echoless.console.follower import Follower
    from echoless.console.server import Listener
    from echoless.engine.launch import configure_logs

    listener = Listener(host, port, logins(users))
    configure_logs()
    with until_interrupted(), listener.serving(Follower(connect(topology, brokers))):
        say(f"The console is at {listener.address}. Ctrl-C ends it.", err=True)
        while True:
            time.sleep(0.2)  # A signal that reaches another thread is handled only once this one wakes.


def logins(path: Path | None) -> dict[str, str]:
    from echoless.console.access import read_users
    from echoless.console.server import USERS

    if path is None:
        return read_users(text, USERS) if (text := os.environ.get(USERS)) else {}
    try:
        return read_users(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text") from None


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C or SIGTERM ends the block, and is no failure."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
