"""A sync at a glance."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from echoless.agents.control import Control
from echoless.operate import cases
from echoless.operate.lag import lag
from echoless.operate.sync import Sync


@dataclass(slots=True)
class Stopped:
    scope: str
    since: float
    why: str
    by: str | None = None
    """None for a breaker."""
    until: float | None = None
    records: int = 0
    """How many it holds."""


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    at: float
    workers: int
    lag: dict[str, int]
    stops: list[Stopped]
    open_cases: int
    by_reason: dict[str, int]
    overdue: int
    oldest_case_age: float | None
    """In seconds."""

    @property
    def needs_a_person(self) -> bool:
        return not self.workers or bool(self.stops) or bool(self.open_cases)


def stopped(control: Control, held: Iterable[tuple[str, float, str, int]], now: float) -> list[Stopped]:
    """Flows first, then oldest first. `held` gives open cases: their stop, when they opened, why, and how many."""
    stops = {
        scope: Stopped(scope, stop.since, stop.why, stop.by, stop.until)
        for scope, stop in (control.flow_stops | control.record_stops).items()
        if (stop.until or inf) > now
    }
    for scope, opened_at, detail, records in held:
        if scope not in stops:
            stops[scope] = Stopped(scope, opened_at, detail.removeprefix("writes are stopped: "))
        stops[scope].records += records
    return sorted(stops.values(), key=lambda stop: ("/" in stop.scope, stop.since))


def status(sync: Sync) -> Status:
    behind, control, found, now = lag(sync), sync.control(), cases.scan(sync, cases.Filter()), time.time()
    held = ((case.stop, case.opened_at, case.detail, 1) for case, _ in found if case.stop is not None)
    return Status(
        sync.plan.name,
        now,
        sync.workers(),
        behind,
        stopped(control, held, now),
        len(found),
        dict(Counter(case.reason for case, _ in found).most_common()),
        sum(case.deadline <= now for case, _ in found),
        max(now - found[0][0].opened_at, 0) if found else None,
    )
