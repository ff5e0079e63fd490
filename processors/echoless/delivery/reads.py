"""Notifications: reading the record that one names, and making a change of what was found."""

from msgspec.structs import replace

from echoless.core.inputs import Change, Invalid
from echoless.delivery.calls import Call, Failure, Kind, Result, Target
from echoless.formats.base import digest


def read(target: Target, call: Call) -> None:
    """Blocks until the call has its result."""
    try:
        call.result = Result(Kind.APPLIED, found=target.read(call.write.key or "", call.write.account))
    except Failure as failure:
        call.result = failure.result
    except Exception as error:
        call.result = Result(Kind.BUSY, f"the call failed ({type(error).__name__})")


def repeatable(result: Result) -> Result:
    """A read changes nothing, so its outcome is never in doubt."""
    return Result(Kind.UNAVAILABLE, result.why) if result.kind is Kind.UNKNOWN else result


def outcome(notice: Change, result: Result) -> Change | Invalid:
    if result.kind is not Kind.APPLIED:
        detail = f"the record could not be read from {notice.system} ({result.why}); replay this once it can be"
        about = notice.system, notice.entity, notice.key, notice.event_id
        return Invalid(detail, notice.source, notice.original, *about)
    if notice.op == "delete":
        return replace(notice, fetch=False)
    # A repeated notification may find other values, and that is news, not a reused ID.
    event_id = f"{notice.event_id}@{digest(result.found)[:8]}"
    op = "delete" if result.found is None else notice.op
    # What was read may be newer than the notification, whose version and origin therefore do not hold for it.
    return Change(
        notice.entity,
        notice.system,
        notice.key,
        event_id,
        op,
        result.found or {},
        notice.source,
        notice.original,
        occurred_at=notice.occurred_at,
        account=notice.account,
        correlation_id=notice.correlation_id,
        actor=notice.actor,
        replay=notice.replay,
    )
