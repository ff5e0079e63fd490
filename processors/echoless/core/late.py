"""Late news of a write that is no longer pending. It must not pass for an edit, and so undo a newer one.

Under `confirm: echo`, a write confirmed by its value alone may not have landed: a person may have typed that value.
Under `receipt` or `none`, a write is settled before the system's changes show it.
"""

from collections.abc import Callable, Hashable

from echoless.core import cases
from echoless.core.inputs import Change, Receipt, Values
from echoless.core.record import MISSING, Pending, Side, Stamp, Trace, is_later
from echoless.core.step import Step, key_of, value_of
from echoless.messages import EXISTS
from echoless.topology import End

MAX_TRACES = {"echo": 8, "receipt": 500, "none": 500}
"""For each field of a system. Under `echo` a busy record is always at the bound, so there it is small."""


def keep(step: Step, end: End, side: Side, field: str, write: Pending, is_overdue: bool = False) -> None:
    """Remember one field of a write for `confirm_within`. One that is overdue may land at any time."""
    until = None if is_overdue or write.status == "overdue" else write.sent_at + end.rules.confirm_within
    trail = side.traces.setdefault(field, [])
    if not trail and end.confirm != "echo" and field in side.report:
        trail.append(Trace(None, side.report[field], until, write.landed))
    trail.append(Trace(write.write_id, write.data[field], until, write.landed))
    del trail[: -MAX_TRACES[end.confirm]]
    if until is not None:
        step.wake(until)


def forget(side: Side, is_over: Callable[[Trace], bool]) -> None:
    trails = {field: [trace for trace in trail if not is_over(trace)] for field, trail in side.traces.items()}
    side.traces = {field: trail for field, trail in trails.items() if trail}


def expire(step: Step, side: Side, clock: float) -> None:
    forget(side, lambda trace: trace.until is not None and trace.until <= clock)
    if last := max((trace.until or 0 for trail in side.traces.values() for trace in trail), default=0):
        step.wake(last)


def has_just_landed(step: Step, end: End, side: Side, change: Change, field: str, key: Hashable) -> bool:
    """Under `echo`: hold a seeming edit that is shown to be a write of ours, and note one that a receipt may show."""
    for trace in side.traces.get(field, ()) if end.confirm == "echo" else ():
        if field == EXISTS or key == key_of(end.forms[field], trace.raw):
            if trace.write_id == change.causation_id or (change.version and trace.landed == change.version):
                hold(step, end, field, trace, cases.agreed_value(step, field))
                return True
            trace.seen, trace.displaced = change.version, cases.agreed_value(step, field)
    return False


def take_receipt(step: Step, end: End, side: Side, receipt: Receipt) -> None:
    """A version shows which report was the write itself, even one that has been passed on as an edit."""
    for field, trace in traces_of(side, receipt.write_id):
        if trace.landed is None:
            trace.landed = receipt.version
            if trace.seen == receipt.version and (field in end.forms or field == EXISTS):
                hold(step, end, field, trace, trace.displaced)


def traces_of(side: Side, write_id: str) -> list[tuple[str, Trace]]:
    return [(field, trace) for field, trail in side.traces.items() for trace in trail if trace.write_id == write_id]


def is_echo(side: Side, change: Change) -> bool:
    """Whether a receipt has given this report's version as that of a settled write."""
    traces = (trace for trail in side.traces.values() for trace in trail)
    return change.version is not None and any(trace.landed == change.version for trace in traces)


def as_others(step: Step, end: End, field: str, value: object) -> Values:
    """A case has one value for each system, so a second one stands under the other systems' names."""
    others = (other for other in step.entity.ends.values() if field in other.forms or field == EXISTS)
    return {other.system: value for other in others if other is not end}


def hold(step: Step, end: End, field: str, trace: Trace, newer: Values) -> None:
    step.verdicts[field] = "held"
    if end.system in newer:
        newer = as_others(step, end, field, newer[end.system])
    values = newer | {end.system: trace.raw if field == EXISTS else value_of(end.forms[field], trace.raw)}
    cases.hold(step, "conflict", f"a write reached {end.system} late, and replaced a newer value", {field: values})


def sift(step: Step, end: End, side: Side, change: Change, data: Values, stamp: Stamp) -> Values:
    """Under `receipt` or `none`: `data` without the values that our settled writes have since replaced.

    Nothing tells those from a person's return to an earlier value, so each is a case unless the changes move on.
    """
    behind = []
    for field in [field for field in side.traces if field in data]:
        form = end.forms[field]
        key = key_of(form, data[field])
        trail = [trace for trace in side.traces.pop(field) if not is_later(change.version, trace.landed)]
        if trail and trail[0].write_id is None and (key != key_of(form, trail[0].raw) or is_moved(side, change, field)):
            del trail[0]
        shown = next((trace for trace in trail if key == key_of(form, trace.raw)), None)
        if shown is not None:
            trail = trail[trail.index(shown) :]
            if shown.write_id is not None:
                step.verdicts[field], shown.write_id = "echo", None
            if key != key_of(form, side.report.get(field, MISSING)):
                behind.append(field)
                side.ahead[field] = stamp  # Anything older than this is stale all the same.
                doubt(step, end, side, field, data[field])
            elif len(trail) == 1:
                continue
        if trail:
            side.traces[field] = trail
    return {field: raw for field, raw in data.items() if field not in behind}


def is_moved(side: Side, change: Change, field: str) -> bool:
    """Whether the event shows that this field changed, rather than merely repeating it in a full row."""
    if change.changed is not None:
        return field in change.changed
    if change.before is not None and field in change.before:
        return bool(change.before[field] != change.data[field])
    return change.op != "snapshot" and not side.report.keys() <= change.data.keys()


def is_past_delete(step: Step, end: End, side: Side, change: Change) -> bool:
    """Under `receipt` or `none`, after a delete of ours: whether this is its echo, from before a newer create."""
    trail = side.traces[EXISTS]
    if is_later(change.version, trail[0].landed):
        return False
    if change.op != "delete":
        if side.exists is False:  # The changes have yet to show the delete, so after all we wait for that.
            side.exists = True
            side.pending.insert(
                0, Pending(trail[-1].write_id or "", 1, {EXISTS: False}, {}, step.now, 0, "", "applied")
            )
            step.wake(step.now + end.rules.confirm_within)
            del side.traces[EXISTS]
        return False
    forget(side, lambda trace: trace is trail[0])
    if side.exists:
        step.verdicts[EXISTS] = "echo"
        doubt(step, end, side, EXISTS, False)
    return bool(side.exists)


def catch_up(step: Step, end: End, side: Side, change: Change) -> Values:
    """The changes speak of fields whose report is what a failed write found. Returns the values that are news.

    A log shows every value in turn, so until it reaches the found one, all that it shows is older.
    """
    unheard = side.unheard
    side.unheard = {field: was for field, was in unheard.items() if field not in change.data and field != EXISTS}
    if not (change.logged and end.confirm == "echo" and side.exists and change.op in ("create", "update")):
        return change.data
    news = dict(change.data)
    for field in [field for field in change.data if field in side.report]:
        form, raw = end.forms[field], change.data[field]
        key, found = key_of(form, raw), key_of(form, side.report[field])
        if change.op == "create":
            awaited = unheard.get(EXISTS)
        else:
            awaited = unheard[field] if field in unheard and key_of(form, unheard[field][0]) != found else None
        is_echo = any(field in write.data and key == key_of(form, write.data[field]) for write in side.pending)
        if awaited and key != found and not is_echo:
            side.unheard[field], step.verdicts[field] = (raw, awaited[1]), "stale"
            del news[field]
    return news


def doubt(step: Step, end: End, side: Side, field: str, shown: object) -> None:
    """The system's changes last showed something other than its report. Unless they move on, that is a case."""
    side.unheard.setdefault(field, (shown, step.now))
    step.wake(step.now + end.rules.confirm_within)
