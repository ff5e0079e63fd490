"""The guard agent: gives each input from its inbox partition to the core, a batch at a time."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from echoless.agents import expiry, inbox, watch
from echoless.agents.base import Agent, Output
from echoless.agents.control import Control
from echoless.agents.gate import FlowGate
from echoless.agents.state import State
from echoless.agents.steps import CLOSED_CASE, Steps, stopped_key
from echoless.codec import decoder, dumps
from echoless.core import decide
from echoless.core.flows import BUCKET, Meter
from echoless.core.inputs import Change, Command, Input, Invalid, Receipt, Release, Tick, record_id
from echoless.core.step import Signal, Step
from echoless.formats.base import Message
from echoless.topology import End, Plan

PROGRESS = b"M"
RELEASES_PER_TICK = 5000
UNCONFIRMED_CASES = 36
"""Overdue writes to one system, with nothing later confirmed, beyond which they are a backlog and not cases."""
COUNTS_PER_REPORT = 50
STALL = 60
"""Seconds behind its inbox, beyond which a partition's writes left later than their deadlines assume."""
GONE = 86_400
"""Seconds after which the mark of a partition that its topic no longer has is dropped."""


class Progress(Struct):
    """What the partition knows besides its records."""

    marks: dict[str, dict[int, float]] = {}
    """How far each source partition has been drained."""
    lifted: dict[str, float] = {}
    releasing: list[tuple[Release, str]] = []
    """Releases of whole flows that are under way, each with the last record that it reached."""
    confirmed: dict[str, float] = {}
    """For each system, when the latest write that it has confirmed was sent."""
    unconfirmed: dict[str, int] = {}
    drained: float | None = None
    """How far this partition of the inbox has been drained, if the engine says."""
    pause: tuple[float, float] = (0, 0)
    """After a stall, the clock stays at the first time until the sources are drained to the second."""


decode_progress = decoder(Progress).decode


class GuardAgent(Agent):
    def __init__(self, plan: Plan, partition: int, state: State, control: Control, meter: Meter) -> None:
        self.plan, self.partition, self.state, self.control = plan, partition, state, control
        self.progress: Progress = decode_progress(state.get(PROGRESS) or b"{}")
        self.gate = FlowGate(plan, control, meter, self.progress.lifted)
        self.steps = Steps(plan, partition, state, self.gate)
        ends = [end for entity in plan.entities.values() for end in entity.ends.values()]
        self.shapes = {(end.entity, end.system): expiry.shape_of(end) for end in ends}

    def handle(self, messages: list[Message], now: float, out: list[Output]) -> None:
        packs = [inbox.read(message) for message in messages if message.value]
        self.decide([(pack.at, event) for pack in packs for event in pack.inputs], out)

    def decide(self, inputs: list[tuple[float, Input]], out: list[Output]) -> None:
        """Apply inputs in order, each at its own time."""
        steps, gate = self.steps, self.gate
        gate.out = out
        names = [record_id(e.entity, e.key, e.account) if isinstance(e, Change | Receipt) else "" for _, e in inputs]
        keys = [
            expiry.event_key(n, e) if isinstance(e, Change) else b"" for n, (_, e) in zip(names, inputs, strict=True)
        ]
        seen = dict(zip(keys, self.state.get_many(keys), strict=True))
        steps.records.load(filter(None, names))
        for (now, event), name, key in zip(inputs, names, keys, strict=True):
            gate.now = now
            if isinstance(event, Change):
                self.change(name, key, event, seen, now, out)
            elif isinstance(event, Receipt):
                self.note_confirmed(steps.receipt(name, event, now, out))
            elif isinstance(event, Invalid):
                gate.counts[None, event.system or "", "event", int(now // BUCKET)] += 1
                steps.invalid(event, now, out)
            elif isinstance(event, Tick):
                self.tick(event, now, out)
            else:
                self.command(event, now, out)
        steps.flush()
        if gate.signals or (gate.counts and (gate.urgent or gate.counts.total() >= COUNTS_PER_REPORT)):
            watch.report(self.plan, gate.signals, list(gate.counts.items()), out)
            gate.signals, gate.urgent = [], False
            gate.counts.clear()

    def change(
        self, name: str, key: bytes, event: Change, seen: dict[bytes, bytes | None], now: float, out: list[Output]
    ) -> None:
        digest, earlier = self.shapes.get((event.entity, event.system), b"??") + expiry.content_of(event), seen[key]
        known = None if earlier is None else earlier == digest or earlier[:2] != digest[:2] or bool(event.replay)
        self.gate.counts[None, event.system, "event", int(now // BUCKET)] += 1
        step = self.steps.change(name, event, known, now, out)
        if step is not None and earlier is None:
            seen[key] = digest
            self.steps.expiry.remember(key, digest, now + step.entity.ends[event.system].rules.dedup_window)
            self.note_confirmed(step)

    def note_confirmed(self, step: Step | None) -> None:
        if step is not None and step.confirmed and step.system is not None:
            progress = self.progress
            progress.confirmed[step.system] = max(step.confirmed, progress.confirmed.get(step.system, 0))
            timely = progress.unconfirmed and step.now - step.confirmed < step.rules(step.system).confirm_within
            if timely and progress.unconfirmed.pop(step.system, 0):
                self.gate.signals.append(Signal("write_backlog", "confirmed in time", None, step.system, over=True))

    def command(self, command: Command, now: float, out: list[Output]) -> None:
        if not isinstance(command, Release):
            self.steps.command(command, now, out)
            return
        if command.record in ("", command.scope):
            self.progress.lifted[command.scope] = max(command.since, self.progress.lifted.get(command.scope, 0))
        if command.record:
            self.steps.command(command, now, out)
        else:
            self.progress.releasing.append((command, ""))
            self.go_on_releasing(now, out)
        self.state.put(PROGRESS, dumps(self.progress))

    def go_on_releasing(self, now: float, out: list[Output]) -> None:
        releasing, self.progress.releasing = self.progress.releasing, []
        for release, reached in releasing:
            prefix = stopped_key(release.scope)
            rows = self.state.scan(stopped_key(release.scope, reached) + b"\0", prefix + b"\xff", RELEASES_PER_TICK)
            names = [key[len(prefix) :].decode() for key, _ in rows]
            self.steps.records.load(names)
            for name in names:
                self.steps.command(replace(release, record=name), now, out)
            if len(names) == RELEASES_PER_TICK:
                self.progress.releasing.append((release, names[-1]))

    def tick(self, tick: Tick, now: float, out: list[Output]) -> None:
        progress = self.progress
        for topic, partition, partitions, drained in tick.marks:
            if topic == self.plan.topics.inbox:
                self.note_own_drain(drained, now)
                continue
            marks = progress.marks.setdefault(topic, {})
            if len(marks) != partitions:
                kept = {number: at for number, at in marks.items() if number < partitions or now - at < GONE}
                marks = progress.marks[topic] = dict.fromkeys(range(partitions), 0.0) | kept
            marks[partition] = max(marks.get(partition, 0), drained)
        clock = self.clock()
        paused_at, until = progress.pause
        self.fire(min(clock, progress.drained or inf, paused_at if clock < until else inf), now, out)
        self.go_on_releasing(now, out)
        if now - clock > self.plan.rules.confirm_within and clock:
            self.gate.signals.append(Signal("input_backlog", "Echoless is behind on its source topics"))
        for scope, since in list(progress.lifted.items()):
            stop = self.control.stop(scope)
            if stop is None or stop.since > since:
                del progress.lifted[scope]
        self.gate.urgent = True
        self.state.put(PROGRESS, dumps(progress))

    def note_own_drain(self, drained: float, now: float) -> None:
        """A write's deadline counts from when its cause was taken in, so one that left late is given its time again."""
        progress, before = self.progress, self.progress.drained or 0
        if drained > before:
            if before and now - before > STALL:
                progress.pause = before, now + self.plan.rules.confirm_within
            progress.drained = drained

    def clock(self) -> float:
        """The time up to which every source has been read."""
        topics = [*self.plan.sources, self.plan.topics.receipts]
        return min(min(self.progress.marks.get(topic, {}).values(), default=0) for topic in topics)

    def fire(self, clock: float, now: float, out: list[Output]) -> None:
        steps = self.steps
        due = steps.expiry.due(clock)
        steps.records.load(name for name in due if not name.startswith(CLOSED_CASE))
        for name in due:
            if name.startswith(CLOSED_CASE):
                out.append((self.plan.topics.cases, self.partition, name[1:].encode(), None, None))
            elif (record := steps.records.loaded[name]) is not None and (record.wake or inf) <= clock:
                step = steps.begin(name, now, None, None)
                step.event_id = f"timer-{record.turn}"
                steps.run(step, lambda s: decide.timer(s, clock, self.is_backlog), "timer", None, out)

    def is_backlog(self, end: End, sent_at: float) -> bool:
        progress = self.progress
        # A target's partitions drain unevenly, so only a much later confirmation shows that a write was passed over.
        if sent_at + end.rules.confirm_within <= progress.confirmed.get(end.system, 0):
            return False
        count = progress.unconfirmed[end.system] = progress.unconfirmed.get(end.system, 0) + 1
        if count <= max(UNCONFIRMED_CASES // self.plan.partitions, 3):
            return False
        self.gate.signals.append(Signal("write_backlog", f"{end.system} is not confirming writes", None, end.system))
        return True
