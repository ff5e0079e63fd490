"""Resolving cases and handing them to people."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from echoless.codec import UNREADABLE
from echoless.core.inputs import Assign, Resolve
from echoless.errors import UsageError
from echoless.formats.base import BadEvent, parse
from echoless.messages import EXISTS, LINK, CaseMessage
from echoless.operate.effects import Effects, carry_out
from echoless.operate.scopes import require
from echoless.operate.signature import Signature
from echoless.operate.sync import Addressed, Progress, Sync, unwatched
from echoless.topology import BadValue, Entity, times, values


def _json(text: str) -> Any:
    try:
        return parse(text.encode())[0]
    except (BadEvent, *UNREADABLE):
        raise BadValue("expected JSON") from None


def _instant(text: str) -> str:
    times.Times(None, None).key(text)
    return text


READERS: dict[str, Callable[[str], Any]] = {
    "integer": values.integer,
    "decimal": values.number,
    "boolean": values.boolean,
    "date": lambda text: times.day(text).isoformat(),
    "datetime": _instant,
    "set": _json,
    "json": _json,
}


def typed(entity: Entity, field: str, text: str) -> Any:
    """What a person typed, as a value of that field which every system can keep. Blank text clears the field."""
    if field == LINK:
        return text
    require(f"field of {entity.name} called", field, (*entity.fields, EXISTS))
    try:
        if field == EXISTS:
            return values.boolean(text)
        value = READERS.get(entity.fields[field].type, str)(text) if text.strip() else None
        for end in entity.ends.values():
            if end.writes and (form := end.forms.get(field)):
                form.key(form.write(value))
    except BadValue as error:
        raise UsageError(f"{field}: {error}") from None
    return value


def resolve(
    sync: Sync,
    cases: list[CaseMessage],
    signed: Signature,
    choose: str | None = None,
    given: Mapping[str, str] | None = None,
    dry_run: bool = False,
    progress: Progress = unwatched,
    retry: Literal["check", "repeat", "new"] | None = None,
) -> Effects:
    """Settle cases with a system's values, with `given` ones as typed, or both. With neither, dismiss them.

    `retry` instead asks after the writes that they are about, repeats them, or sends new ones.

    A case that has moved on from the revision passed here is refused. A value that does not fit raises UsageError
    before anything is sent.
    """
    plan, given = sync.plan, given or {}
    require("system", choose, plan.systems)
    new = {}
    for name in {case["entity"] for case in cases} if given else ():
        if name is None or name not in plan.entities:
            raise UsageError("an event that could not be read has no fields to give values to")
        new[name] = {field: typed(plan.entities[name], field, text) for field, text in given.items()}
    commands: list[Addressed] = [
        (
            case["partition"],
            Resolve(
                record=case["record"],
                by=signed.by,
                why=signed.why,
                case_id=case["case_id"],
                revision=case["revision"],
                choose=choose,
                values=new.get(case["entity"] or "", {}),
                retry=retry,
            ),
        )
        for case in cases
    ]
    return carry_out(sync, commands, dry_run, progress)


def assign(
    sync: Sync,
    cases: list[CaseMessage],
    signed: Signature,
    assignee: str | None = None,
    deadline: float | None = None,
    dry_run: bool = False,
    progress: Progress = unwatched,
) -> Effects:
    """None leaves a part as it is, and an empty `assignee` takes the case from whoever has it."""
    if assignee is None and deadline is None:
        raise UsageError("give an assignee, a deadline or both")
    commands: list[Addressed] = [
        (
            case["partition"],
            Assign(
                record=case["record"],
                by=signed.by,
                why=signed.why,
                case_id=case["case_id"],
                assignee=assignee,
                deadline=deadline,
            ),
        )
        for case in cases
    ]
    return carry_out(sync, commands, dry_run, progress)
