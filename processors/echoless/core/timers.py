"""What time alone brings: overdue writes, overdue cases and the end of a tombstone. It never brings a write."""

from collections.abc import Callable

from echoless.core import cases, late
from echoless.core.record import MISSING, Pending, Side
from echoless.core.step import Signal, Step, key_in, key_of
from echoless.messages import EXISTS
from echoless.topology import End

Excuse = Callable[[End, float], bool]
"""Whether a write sent at that time is merely part of a backlog that has had its alert."""


def fire(step: Step, clock: float, excused: Excuse) -> None:
    """`clock` is how far every source has been read. Deadlines go by it, so that lag fires none."""
    record = step.record
    record.wake = None
    for system, side in record.sides.items():
        if side.pending and system in step.entity.ends:
            check_writes(step, step.entity.ends[system], side, clock, excused)
        if side.unheard and system in step.entity.ends:
            check_findings(step, step.entity.ends[system], side, clock)
        if side.traces:
            late.expire(step, side, clock)
    for case in record.cases:
        if not case.overdue and case.deadline <= clock:
            case.overdue = True
            detail = f"a {case.reason} case has passed its deadline"
            step.signals.append(Signal("case_overdue", detail, record.entity, case.system, record.key, case.case_id))
        elif not case.overdue:
            step.wake(case.deadline)
    if record.deleted_at is not None:
        ends_at = record.deleted_at + step.entity.rules.tombstone_window
        sides = record.among(step.entity.ends)
        busy = record.cases or record.stop or any(side.pending or side.exists for side in sides)
        step.forget = ends_at <= clock and not busy
        step.wake(ends_at if ends_at > clock else clock + step.entity.rules.tombstone_window)


def check_writes(step: Step, end: End, side: Side, clock: float, excused: Excuse) -> None:
    within = end.rules.confirm_within
    newest = {field: write for write in side.pending for field in write.data}
    unconfirmed = {}
    for field, write in newest.items():
        if write.status in ("rejected", "unknown") or (write.status == "sent" and end.delivered):
            continue  # Already a case, or still in our own delivery, which ends with a receipt.
        if write.sent_at + within > clock:
            step.wake(write.sent_at + within)
        elif needs_no_echo(step, end, side, field, write):
            for sent in side.pending:
                if field in sent.data and field in end.forms and end.confirm == "echo":
                    late.keep(step, end, side, field, sent, is_overdue=True)
                sent.data.pop(field, None)
        elif write.status != "overdue" and not step.record.holder(field):
            unconfirmed[field] = write
    side.prune()
    if not unconfirmed:
        return
    if excused(end, max(write.sent_at for write in unconfirmed.values())):
        step.wake(clock + within)
        return
    for write in unconfirmed.values():
        write.status = "overdue"
    values = {field: cases.agreed_value(step, field) for field in unconfirmed}
    detail = f"{end.system} has not confirmed a write within {within:g} s, and still differs"
    cases.file(step, "unconfirmed_write", detail, values, True, end.system)


def check_findings(step: Step, end: End, side: Side, clock: float) -> None:
    """What a write found or left may have been undone before the next poll, which then had nothing to report."""
    for field, (raw, at) in list(side.unheard.items()):
        if at + end.rules.confirm_within > clock:
            step.wake(at + end.rules.confirm_within)
            continue
        del side.unheard[field]
        form = end.forms.get(field)
        if form and key_of(form, raw) != key_of(form, side.report.get(field, MISSING)):
            side.report[field] = raw
        elif field == EXISTS and raw is not side.exists:
            side.wipe()
            side.exists = raw
        else:
            continue
        detail = f"the changes from {end.system} have never shown what a write found or left there"
        values = cases.agreed_value(step, field) | cases.reported_values(step, field)
        cases.hold(step, "drift", detail, {field: values})


def needs_no_echo(step: Step, end: End, side: Side, field: str, write: Pending) -> bool:
    """Whether the system already reports where the writes would leave it."""
    agreed = step.record.agreed
    if field == EXISTS:
        return bool(write.data[EXISTS]) is (side.exists if side.exists is not None or not side.unborn else False)
    form = end.forms.get(field)
    if form is None or (agreed.get(EXISTS) is False and not side.exists):
        return True
    reported = key_of(form, side.report.get(field, None if side.exists else MISSING))
    return reported in (key_of(form, write.data[field]), key_in(form, agreed.get(field, MISSING)))
