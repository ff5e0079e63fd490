"""What any sync between simulated systems has in common: the systems, and the count of what happened to them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from echoless.demo.system import System
from echoless.messages import ChangeMessage, DeadLetterMessage, ReceiptMessage, WriteMessage
from echoless.topology import Entity


@dataclass(frozen=True, slots=True)
class Edit:
    """One save by a person, in neutral values."""

    system: str
    key: str
    values: dict[str, Any]


class Sync(ABC):
    """The counts are taken at the systems, so they mean the same whatever carries the changes."""

    def __init__(self, entity: Entity) -> None:
        self.systems = {name: System(end) for name, end in entity.ends.items()}
        self.writes = 0
        self.echoes: set[str] = set()
        """The event IDs of the changes that a write caused."""
        self.echoes_passed = 0
        self.overwritten: dict[tuple[str, str, str], Any] = {}
        """By system, key and field: what a person had saved there, until a write replaced it."""
        self.dead_letters: list[DeadLetterMessage] = []
        self._saved: dict[tuple[str, str, str], Any] = {}

    @abstractmethod
    def report(self, system: System, change: ChangeMessage) -> None:
        """Take a system's change, to be carried in due course."""

    @abstractmethod
    def settle(self) -> bool:
        """Carry changes until none is left. False if they never run out."""

    def edit(self, edit: Edit) -> ChangeMessage | None:
        system = self.systems[edit.system]
        if change := system.edit(edit.key, edit.values):
            self._saved |= {(edit.system, edit.key, field): value for field, value in edit.values.items()}
            self.report(system, change)
        return change

    def deliver(self, write: WriteMessage) -> ReceiptMessage:
        system = self.systems[write["system"]]
        receipt, echo = system.apply(write)
        self.writes += 1
        self.echoes_passed += write["event_id"] in self.echoes
        if echo is not None:
            self.echoes.add(str(echo["event_id"]))
            self.report(system, echo)
            key = str(echo["key"])
            for field in system.end.paths.pick(write["data"]):
                place = (write["system"], key, field)
                if place in self._saved and not system.holds(key, field, self._saved[place]):
                    self.overwritten[place] = self._saved.pop(place)
        return receipt
