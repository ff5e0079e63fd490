"""Stopping a record or a flow, and releasing it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Literal

from echoless.agents.base import Output
from echoless.agents.control import Control
from echoless.core.inputs import Release, Source, Tick
from echoless.core.record import Stop
from echoless.errors import UsageError
from echoless.messages import EXISTS, CaseMessage, DecisionMessage
from echoless.operate import cases, lag
from echoless.operate.effects import Effects, carry_out
from echoless.operate.links import in_our_keys
from echoless.operate.scopes import Scope
from echoless.operate.signature import Signature
from echoless.operate.sync import Addressed, Progress, Queued, Sync, unwatched

Deletes = Literal["apply", "restore", "skip"]

NOTE_PATIENCE = 3
"""The note queues behind whatever flood there is. The stop itself does not, so nobody should wait long for it."""


@dataclass(frozen=True, slots=True)
class Hold:
    """All that one scope holds. A breaker on one record leaves only a case, and no `stop` in the control topic."""

    scope: Scope
    stop: Stop | None
    cases: list[CaseMessage]

    def __bool__(self) -> bool:
        return self.stop is not None or bool(self.cases)

    @property
    def deletes(self) -> int:
        return sum(False in case["fields"].get(EXISTS, {}).values() for case in self.cases)

    def require_choice(self, deletes: Deletes | None) -> None:
        if deletes is None and self.deletes:
            raise UsageError(
                f"{self.scope.name} holds deletes ({self.deletes:,}), which need a choice: apply passes them on,"
                " restore makes the records again where they were deleted, and skip leaves each system as it is"
            )


def stop(sync: Sync, scope: Scope, signed: Signature, lasting: float | None = None) -> Stop:
    """Hold back writes, for good or for some seconds. It needs no running worker. Stopping again can only extend."""
    scope.check(sync.plan)
    scope = in_our_keys(sync, scope)
    control, now = sync.control(), time.time()
    until, earlier = None if lasting is None else now + lasting, control.stop(scope.name)
    committed = sync.committed(sync.places(*scope.topics(sync.plan)))
    offsets = [Source(*place, offset, now) for place, offset in committed.items()]
    if earlier is not None and (earlier.until or inf) > now:
        if (until or inf) < (earlier.until or inf):
            raise UsageError(f"{scope.name} is already stopped for longer than that; release it first")
        now, offsets = max(now, earlier.since + 0.001), earlier.offsets
    record = scope.name if scope.key is not None else None
    new = Stop(
        scope.name, now, "operator", signed.why, signed.by, scope.entity, scope.system, scope.kind, record, until
    )
    new.offsets = offsets
    out: list[Output] = []
    control.put_stop(scope.name, new, out)
    sent = sync.send([sync.address(signed.note(scope.name, "stop"))], out)
    with suppress(Queued):
        sync.wait(sent.reached, patience=NOTE_PATIENCE)
    return new


def held_by(sync: Sync, scope: Scope) -> Hold:
    """Empty if the scope is not stopped. Raises UsageError for a record that only a flow's stop holds."""
    scope = in_our_keys(sync, scope)
    found = sync.control().stop(scope.name)
    if scope.key is None:
        held = [cases.decode(value) for _, value in cases.scan(sync, cases.Filter(stop=scope.name))]
    else:
        wanted = cases.Filter(reason="circuit_open", key=scope.key)
        its = [cases.decode(value) for _, value in cases.scan(sync, wanted, sync.partition_of(scope.name))]
        its = [case for case in its if case["record"] == scope.name and "stop" in case]
        held = [case for case in its if case["stop"] == scope.name]
        if its and not held and found is None:
            raise UsageError(f"{scope.name} is held by the stop on {its[0]['stop']}; release that")
    if found is None and not held:
        scope.check(sync.plan)  # Only now, so that a stop can outlive its entity's place in the topology.
    return Hold(scope, found, held)


def releasing(sync: Sync, hold: Hold, signed: Signature, deletes: Deletes | None) -> list[Addressed]:
    """The inputs that lift a hold from its records."""
    name, is_flow = hold.scope.name, hold.scope.key is None
    since = max(time.time(), hold.stop.since if hold.stop else 0, *(case["updated_at"] for case in hold.cases))
    command = Release(
        record="" if is_flow else name, by=signed.by, why=signed.why, scope=name, since=since, deletes=deletes
    )
    if is_flow:
        return [(partition, command) for partition in range(sync.plan.partitions)]
    return [sync.address(command)] if hold.cases else []


def release(
    sync: Sync,
    hold: Hold,
    signed: Signature,
    deletes: Deletes | None = None,
    dry_run: bool = False,
    progress: Progress = unwatched,
) -> Effects:
    """Lift a stop, so that each record it held is sent its current difference. Repeating it does no harm.

    Edits that are still unread go first: they may compete with what was held. With no worker, it raises Queued.
    """
    if not hold:
        return Effects()
    hold.require_choice(deletes)
    if dry_run:
        return carry_out(sync, releasing(sync, hold, signed, deletes), True, progress)
    if sync.workers():
        lag.catch_up(sync, progress)
    return lift(sync, hold.scope, signed, deletes, progress)


def lift(sync: Sync, scope: Scope, signed: Signature, deletes: Deletes | None, progress: Progress) -> Effects:
    """Release what the scope holds by now."""
    hold, effects = held_by(sync, scope), Effects()
    if not hold:
        return effects
    hold.require_choice(deletes)
    note = sync.address(signed.note(scope.name, "lift"))
    sent = sync.send([note, *releasing(sync, hold, signed, deletes)], ending(sync, hold.stop))
    sync.wait(sent.reached, progress)

    def is_release(made: DecisionMessage) -> bool:
        return made["op"] == "release" and made["actor"] == signed.by

    # A large flow is released a share at a time, one for each tick.
    partitions, done = {case["partition"] for case in hold.cases if scope.key is None}, 0
    while partitions:
        ticks = sync.send([(partition, Tick([])) for partition in partitions])
        sync.wait(ticks.reached)
        if not (more := sum(map(is_release, sync.decisions(ticks, also=is_release)))):
            break
        progress("Releasing", done := min(done + more, len(hold.cases)), len(hold.cases))
    effects.count(sync.decisions(sent, also=is_release))
    if scope.key is not None and not hold.cases and (late := held_by(sync, scope)):
        return lift(sync, late.scope, signed, deletes, progress)  # An edit ran into the stop as it was being lifted.
    return effects


def ending(sync: Sync, ended: Stop | None) -> Iterable[Output]:
    """Take a stop off the control topic. That ends its incident, so a new trip is a new alert."""
    out: list[Output] = []
    if ended is not None:
        Control(sync.plan.topics.control).put_stop(ended.scope, None, out)
    return out
