"""Listening for browsers."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn

from echoless.console.access import Access, is_loopback
from echoless.console.app import create_app
from echoless.console.follower import Follower
from echoless.errors import EcholessError, UsageError

USERS = "ECHOLESS_CONSOLE_USERS"
GRACE = 5


class Listener:
    """It takes its port at once, so that a mistake shows before anything slow begins. Port 0 is any free one."""

    def __init__(self, host: str, port: int, users: dict[str, str]) -> None:
        if not users and not is_loopback(host):
            raise UsageError(
                f"on {host} other machines could reach the console, so it needs logins:"
                f" give lines of NAME:PASSWORD in {USERS}, or in a file with --users"
            )
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise EcholessError(f"cannot listen on {host}:{port}: {error.strerror}; see --port") from None
        self._access, self._port = Access(users), self._socket.getsockname()[1]
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{self._port}"

    @contextmanager
    def serving(self, follower: Follower) -> Iterator[None]:
        """Run the follower, and answer requests on another thread, until the block ends."""
        app = create_app(follower, self._access, self._port)
        # There is no access log: addresses hold records' keys.
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=GRACE
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=[[self._socket]], daemon=True)
        with self._socket, follower:
            thread.start()
            try:
                yield
            finally:
                server.should_exit = True
                thread.join(2 * GRACE)
