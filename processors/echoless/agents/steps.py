"""Run one input through the core, and turn what it decided into messages, timers and rows."""

from collections.abc import Callable

import structlog
from msgspec.structs import replace

from echoless.agents import inbox
from echoless.agents.base import BY_KEY, Output
from echoless.agents.expiry import Expiry
from echoless.agents.gate import FlowGate, OpenGate
from echoless.agents.publish import Cause, Publisher
from echoless.agents.records import Records
from echoless.agents.state import State
from echoless.codec import dumps
from echoless.core import decide
from echoless.core.flows import BUCKET
from echoless.core.inputs import NULL, Change, Command, Invalid, Receipt, Repair, Source
from echoless.core.observe import Unfit
from echoless.core.record import Record
from echoless.core.step import Step
from echoless.messages import MAX_MESSAGE_BYTES
from echoless.topology import Entity, Plan, Policy

STOPPED = b"H"
"""Rows under this prefix index the records that each stop holds."""
CLOSED_CASE = "#"
"""Timers with this prefix take a closed case off the cases topic."""

Rule = Callable[[Step], str | None]
"""A call into the core. It may return words for the audit trail."""

log = structlog.get_logger()


def stopped_key(scope: str, record: str = "") -> bytes:
    return STOPPED + f"{scope}\0{record}".encode()


class Steps:
    def __init__(self, plan: Plan, partition: int, state: State, gate: FlowGate) -> None:
        self.plan, self.state, self.gate = plan, state, gate
        self.records, self.expiry = Records(state), Expiry(state)
        self.publisher = Publisher(plan, partition)
        self.nothing = Entity("", "record", {}, {}, frozenset(), frozenset(), Policy(), plan.rules)
        self.done: dict[str, list[tuple[Step, Rule]]] = {}
        """The steps taken since each record was read, from which it is rebuilt if the core fails on it."""

    def flush(self) -> None:
        self.records.flush()
        self.expiry.flush()
        self.done = {}

    def begin(self, name: str, now: float, entity: str | None, key: str | None, account: str | None = None) -> Step:
        record = self.records.loaded[name] or Record(entity, key, account)
        return Step(name, record, self.plan.entities.get(record.entity or "", self.nothing), now, self.gate)

    def change(self, name: str, change: Change, known: bool | None, now: float, out: list[Output]) -> Step | None:
        """None if the event turned out to be invalid."""
        step = self.begin(name, now, change.entity, change.key, change.account)
        step.system, step.event_id, step.source = change.system, change.event_id, change.source
        step.original, step.actor, step.correlation_id = change.original, change.actor, change.correlation_id
        return self.event(step, change, lambda s: decide.change(s, s.entity.ends[change.system], change, known), out)

    def receipt(self, name: str, receipt: Receipt, now: float, out: list[Output]) -> Step | None:
        step = self.begin(name, now, receipt.entity, receipt.key, receipt.account)
        step.system, step.event_id = receipt.system, receipt.write_id
        step.source, step.original = receipt.source, receipt.original
        return self.event(step, receipt, lambda s: decide.receipt(s, s.entity.ends[receipt.system], receipt), out)

    def event(self, step: Step, event: Change | Receipt, rule: Rule, out: list[Output]) -> Step | None:
        try:
            if event.system not in step.entity.ends:
                raise Unfit(f"this worker's topology has no {event.entity} in {event.system}")
            if step.record_id in self.records.closed:
                raise Unfit(self.records.closed[step.record_id])
            if isinstance(event, Change):
                return step if self.run(step, rule, "change", event.op, out) else None
            return step if self.run(step, rule, "receipt", event.status, out) else None
        except Unfit as error:
            invalid = Invalid(str(error), event.source, event.original, event.system, event.entity, event.key)
            invalid.event_id = step.event_id
            self.invalid(invalid, step.now, out)
            return None

    def invalid(self, event: Invalid, now: float, out: list[Output]) -> None:
        name = inbox.loose_id(event)
        self.records.load([name])
        step = self.begin(name, now, event.entity, event.key)
        step.system, step.event_id, step.source, step.original = (
            event.system,
            event.event_id,
            event.source,
            event.original,
        )
        cause: Cause = "receipt" if event.source.topic == self.plan.topics.receipts else "change"
        self.run(step, lambda s: decide.invalid(s, event), cause, None, out, inbox.route_of(event))
        if event.system is not None:
            self.gate.counts[None, event.system, "invalid", int(now // BUCKET)] += 1

    def command(self, command: Command, now: float, out: list[Output]) -> Step:
        self.records.load([command.record])
        names = (command.entity, command.key, command.account) if isinstance(command, Repair) else (None, None, None)
        step = self.begin(command.record, now, *names)
        act = getattr(command, "act", type(command).__name__.lower())
        step.actor, step.event_id = command.by, f"{act}-{step.record.turn}"
        self.run(step, lambda s: decide.command(s, command), "command", act, out)
        return step

    def run(self, step: Step, rule: Rule, cause: Cause, op: str | None, out: list[Output], route: str = "") -> bool:
        """False if the core failed. Raises Unfit, having changed nothing, for an event that does not fit."""
        record = step.record
        wake, stop, turn = record.wake, record.stop, record.turn
        failed, repeatable = False, True
        try:
            why = rule(step)
        except Unfit:
            raise
        except Exception as error:
            log.error("the core failed on a record", record=step.record_id, error=type(error).__name__, at=where(error))
            record, why, failed, repeatable = self.rebuild(step), None, True, False
            if cause == "timer":
                record.wake = None  # That timer is spent, and would hide every later one.
            wake, stop = record.wake, record.stop
            step = blank(step, record)
            decide.poison(step, error)
        name, key = step.record_id, (route or step.record_id).encode()

        for end, write, _ in list(step.writes):
            assert end.writes is not None
            value = dumps(write)
            if len(value) <= MAX_MESSAGE_BYTES:
                out.append((end.writes, BY_KEY, key, value, None))
            else:
                detail = f"it has {len(value)} bytes, and Kafka takes {MAX_MESSAGE_BYTES}"
                source = step.source or Source("", 0, 0, step.now)
                refusal = Receipt(end.entity, end.system, write["key"], write["write_id"], "rejected", source, NULL)
                decide.receipt(step, end, replace(refusal, detail=detail))
                repeatable = False
        if step.findings or step.updated:
            self.publish_cases(step, key, out)
        if cause in ("change", "command") or step.writes or step.findings or step.updated or step.echo_of:
            out.append(self.publisher.decision(step, key, cause, op, why))
        if step.signals:
            self.gate.signals += step.signals

        if record.stop is not stop:
            if stop is not None:
                self.state.put(stopped_key(stop.scope, name), None)
            if record.stop is not None:
                self.state.put(stopped_key(record.stop.scope, name), b"1")
        if record.turn != turn or step.updated or cause == "timer":
            empty = step.forget or not (record.sides or record.cases or record.requests)
            self.records.loaded[name] = None if empty else record
            self.records.dirty.add(name)
            if record.wake is not None and record.wake != wake and not empty:
                self.expiry.wake(name, record.wake)
            if repeatable and record.stop is stop:
                self.done.setdefault(name, []).append((step, rule))
            else:
                self.checkpoint(name)
        return not failed

    def publish_cases(self, step: Step, key: bytes, out: list[Output]) -> None:
        out += [self.publisher.dead_letter(step, key, found) for found in step.findings.values() if not found.quiet]
        for case, resolution in step.updated.values():
            out.append(self.publisher.case(step, case, resolution))
            if resolution is not None:
                self.expiry.wake(CLOSED_CASE + case.case_id, step.now + step.rules(case.system).keep_closed_cases)

    def rebuild(self, failed: Step) -> Record:
        """The record as it was before the failed step, which may have left it half changed."""
        name, was = failed.record_id, failed.record
        del self.records.loaded[name]
        self.records.load([name])
        record = self.records.loaded[name] or Record(was.entity, was.key, was.account)
        for step, rule in self.done.pop(name, []):
            rule(replace(blank(step, record), gate=OpenGate()))
        self.records.loaded[name] = record
        return record

    def checkpoint(self, name: str) -> None:
        self.records.save(name)
        self.done.pop(name, None)


def blank(step: Step, record: Record) -> Step:
    """The same cause, with no results yet."""
    cause = (step.system, step.event_id, step.source, step.original, step.actor, step.correlation_id)
    return Step(step.record_id, record, step.entity, step.now, step.gate, *cause)


def where(error: Exception) -> str:
    """The line that raised. The error's own text might quote a value."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return f"{trace.tb_frame.f_code.co_name}:{trace.tb_lineno}" if trace else ""
