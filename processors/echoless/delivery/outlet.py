"""What one worker's partitions share for one system: its targets, its pace and their turns at it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import structlog

from echoless.core.step import Signal
from echoless.delivery.calls import Call, Result, Target
from echoless.delivery.pace import Pace, Ticket
from echoless.topology import End

OUTAGE_AFTER = 60
REMIND = 60
READERS = 16

log = structlog.get_logger()


class Outlet:
    def __init__(self, ends: list[End], targets: dict[str, Target], chance: Callable[[], float]) -> None:
        self.system, self.targets = ends[0].system, targets
        self.ends = {end.entity: end for end in ends}
        self.settings = {end.entity: end.settings.deliver for end in ends if end.settings.deliver}
        blocks = self.settings.values()
        self.pace = Pace(min(b.concurrency for b in blocks), min(b.per_minute for b in blocks), chance)
        self.backlog_after = min(end.rules.confirm_within for end in ends)
        self.running = 0
        self.readers = ThreadPoolExecutor(READERS, f"read-{self.system}")
        self.draining = False
        """The worker is ending: calls under way may finish, and no more start."""
        self.orphans: dict[tuple[str, float], tuple[Call, Ticket]] = {}
        """Calls whose partition was taken away, by their head's write and start. It often comes straight back."""
        self._waiting: dict[object, None] = {}
        self._signalled = 0.0

    def share(self, who: object, wants: bool, now: float) -> int:
        """How many calls a partition may start. Those that have waited longer keep a place each."""
        if not wants or self.draining:
            self.leave(who)
            return 0
        self._waiting.setdefault(who)
        free = self.pace.room(now, self.running) - list(self._waiting).index(who)
        if free <= 0:
            return 0
        self._waiting[who] = self._waiting.pop(who)
        return min(free, ceil(self.pace.limit / len(self._waiting)))

    def note(self, call: Call, ticket: Ticket, result: Result, now: float, running: int) -> None:
        """A call has ended, while `running` were under way."""
        was_down = self.pace.down_since is not None
        self.running -= 1
        self.pace.note(ticket, call.started, result, now, running)
        if was_down != (self.pace.down_since is not None):
            event = "a target takes writes again" if was_down else "a target is not taking writes"
            log.warning(event, system=self.system, fault=self.pace.fault)

    def is_busy(self, now: float) -> bool:
        """During a rebalance every call is an orphan, though its partition may come straight back."""
        return bool(self.running) or any(call.deadline > now for call, _ in list(self.orphans.values()))

    def leave(self, who: object) -> None:
        self._waiting.pop(who, None)

    def signals(self, oldest: float, now: float) -> list[Signal]:
        """An outage or a backlog is one alert, however many writes wait."""
        pace, system = self.pace, self.system
        if now - self._signalled < REMIND:
            return []
        if pace.down_since is not None and now - pace.down_since >= OUTAGE_AFTER:
            kind, detail = "delivery_outage", f"{system} is not taking writes ({pace.fault}); they wait for it"
        elif now - oldest >= self.backlog_after:
            kind, detail = "delivery_backlog", f"writes to {system} have waited for {(now - oldest) / 60:.0f} minutes"
        else:
            return []
        self._signalled = now
        return [Signal(kind, detail, None, system)]
