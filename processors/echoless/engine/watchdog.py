"""Ends a process that is stuck, so that its supervisor starts another. That is as safe as any crash."""

import faulthandler
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread

from echoless.engine.vitals import WEDGED_AFTER, Vitals

STUCK_AFTER = WEDGED_AFTER + 60
"""Seconds. A supervisor that watches /healthz acts first."""
STOP_WITHIN = 90
"""Seconds. Delivery's calls, the last commit and leaving the group all give up sooner."""
STDERR = 2


@contextmanager
def watchdog(stop: Event, workers: Sequence[Vitals]) -> Iterator[None]:
    """The timer needs no interpreter lock, which a hung client may hold. It prints each thread's stack, and exits 1."""

    def allow(seconds: float) -> None:
        faulthandler.dump_traceback_later(max(seconds, 0.01), file=STDERR, exit=True)

    def wind() -> None:
        while not stop.wait(1):
            allow(STUCK_AFTER - max((worker.silent_for() for worker in workers), default=0))
        allow(STOP_WITHIN)

    allow(STUCK_AFTER)
    (winder := Thread(target=wind)).start()
    try:
        yield
    finally:
        stop.set()
        winder.join()
        faulthandler.cancel_dump_traceback_later()
