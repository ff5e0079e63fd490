"""A simulated system: a table that keeps values as a topology says it does. It does no I/O."""

from collections import Counter
from typing import Any

from echoless.messages import ChangeMessage, ReceiptMessage, WriteMessage
from echoless.topology import End

Row = dict[str, Any]
"""Values by field name."""


class System:
    """One entity in one system.

    It writes conditionally, and reports the whole row after each save that changed it. Its changes carry a version
    and no mark of their origin, so an echo looks just like a person's edit.
    """

    def __init__(self, end: End) -> None:
        self.end = end
        self.rows: dict[str, Row] = {}
        """By key, in this system's own form."""
        self._versions: Counter[str] = Counter()

    def edit(self, key: str, values: Row | None) -> ChangeMessage | None:
        """A person saves these neutral values, or with None deletes the record. Returns None if nothing changed."""
        if values is None:
            return None if self.rows.pop(key, None) is None else self._report(key)
        kept = {f: self.end.forms[f].write(v.strip() if isinstance(v, str) else v) for f, v in values.items()}
        row = self.rows.get(key)
        if row is not None and self._holds(row, kept):
            return None
        self.rows[key] = (row or {}) | kept
        return self._report(key)

    def apply(self, write: WriteMessage) -> tuple[ReceiptMessage, ChangeMessage | None]:
        """Carry out a write if its precondition holds. Returns its receipt, and its echo if it changed anything."""
        end, key = self.end, write["key"]
        assert key is not None, "this system does not assign IDs"
        row, change = self.rows.get(key), None
        receipt: ReceiptMessage = {
            "write_id": write["write_id"],
            "system": end.system,
            "entity": end.entity,
            "key": key,
            "status": "precondition_failed",
        }
        if row is None:
            allowed = write["op"] != "upsert" or write.get("creates", False)
        else:
            allowed = self._holds(row, end.paths.pick(write["expected"]))
        if allowed:
            change = self.edit(key, None if write["op"] == "delete" else self.neutral(write["data"]))
            receipt["status"] = "applied" if change else "unchanged"
        else:
            receipt["data"] = None if row is None else end.paths.place(row)
        receipt["version"] = self._versions[key]
        return receipt, change

    def neutral(self, data: dict[str, Any]) -> Row:
        """The neutral values of a message's `data`."""
        return {field: self.end.forms[field].read(raw) for field, raw in self.end.paths.pick(data).items()}

    def holds(self, key: str, field: str, value: Any) -> bool:
        """Whether the record has this neutral value, as nearly as this system can keep it."""
        return key in self.rows and self._holds(self.rows[key], {field: self.end.forms[field].write(value)})

    def _holds(self, row: Row, kept: Row) -> bool:
        forms = self.end.forms
        return all(forms[field].key(row.get(field)) == forms[field].key(raw) for field, raw in kept.items())

    def _report(self, key: str) -> ChangeMessage:
        self._versions[key] += 1
        row, version = self.rows.get(key), self._versions[key]
        return {
            "event_id": f"{self.end.system}-{key}-{version}",
            "entity": self.end.entity,
            "key": key,
            "op": "delete" if row is None else "upsert",
            "version": version,
            "data": None if row is None else self.end.paths.place(row),
        }
