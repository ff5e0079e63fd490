"""The sync that most people write first: when a record changes, copy it to the other systems."""

from echoless.demo.sync import Sync
from echoless.demo.system import System
from echoless.messages import SCHEMA_VERSION, ChangeMessage
from echoless.topology import Entity

ROUNDS = 50
"""A sync that still writes after this many rounds is switched off."""


class NaiveSync(Sync):
    """It maps every field and time zone correctly, and loses or reorders no message. It only remembers nothing."""

    def __init__(self, entity: Entity) -> None:
        super().__init__(entity)
        self._changes: list[tuple[System, ChangeMessage]] = []

    def report(self, system: System, change: ChangeMessage) -> None:
        self._changes.append((system, change))

    def settle(self) -> bool:
        for _ in range(ROUNDS):
            changes, self._changes = self._changes, []
            for source, change in changes:
                for target in self.systems.values():
                    if target is not source:
                        self._copy(source, change, target)
        return not self._changes

    def _copy(self, source: System, change: ChangeMessage, target: System) -> None:
        end, event_id = target.end, str(change["event_id"])
        values = source.neutral(change.get("data") or {})
        self.deliver(
            {
                "schema_version": SCHEMA_VERSION,
                "write_id": f"{event_id}-{end.system}",
                "system": end.system,
                "entity": end.entity,
                "key": str(change["key"]),
                "op": "delete" if change.get("op") == "delete" else "upsert",
                "creates": True,
                "data": end.paths.place({f: form.write(values[f]) for f, form in end.forms.items() if f in values}),
                "expected": {},
                "event_id": event_id,
                "origin_system": source.end.system,
                "correlation_id": event_id,
                "actor": None,
            }
        )
