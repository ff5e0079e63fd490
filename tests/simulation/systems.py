"""A simulated system: a table that people and writes change, a feed of its changes, and a queue of writes to it."""

from collections import deque
from dataclasses import dataclass, field

from tests.simulation.columns import EXISTS


@dataclass(eq=False, slots=True)
class Edit:
    """What a person did to one field, or to the record's existence. Moments are lines of the transcript."""

    system: str
    key: str
    field: str
    old: object
    new: object
    made: int
    saw: dict  # the whole row as the person found it; empty if there was none
    heard: int | None = None  # when the guard was first told of it as news
    reported_after: object = None  # its system's previous report, which differs from `old` if a poll merged saves
    overwritten_by: dict | None = None  # the write that replaced it in its own system
    published: bool = False
    overtaken: bool = False  # a newer report of its record came before its own
    looks_like_echo: bool = False
    clears_unknown: bool = False  # it emptied a field that its system had never reported

    def __str__(self):
        return f"{self.system}'s edit of {self.key}.{self.field} from {self.old} to {self.new} (line {self.made})"


@dataclass(slots=True)
class Row:
    values: dict = field(default_factory=dict)  # empty while the record does not exist
    edits: dict = field(default_factory=dict)  # for each field, the edit that it still shows
    published: dict = field(default_factory=dict)
    version: int = 0
    marker: str | None = None
    dirty: bool = False
    written_to: bool = False
    announced: bool = False


@dataclass(slots=True)
class Report:
    """A change event, and the truth behind it, which only the checker sees."""

    event: dict
    version: int
    values: dict
    edits: dict


class System:
    def __init__(self, name, habits, columns):
        self.name = name
        self.habits = habits
        self.columns = columns
        self.rows = {}
        self.reports = []
        self.writes = deque()
        self.receipts = deque()
        self._events = 0

    def row(self, key):
        return self.rows.get(key) or self.rows.setdefault(key, Row())

    def holds(self, key, name):
        values = self.row(key).values
        return bool(values) if name == EXISTS else values.get(name)

    def load(self, key, values):
        """Hold a record from before the sync began, and publish its snapshot."""
        row = self.row(key)
        row.values = self.kept(values)
        row.version = 1
        self._publish(key, "snapshot")

    def edit(self, key, values, moment):
        """A person saves some fields, or deletes the record if `values` is None. Returns what that changed."""
        row = self.row(key)
        saw = row.values
        row.values = {} if values is None else saw | self.kept(values)
        changes = [(name, saw.get(name), new) for name, new in row.values.items() if new != saw.get(name)]
        if bool(saw) != bool(row.values):
            changes.append((EXISTS, bool(saw), bool(row.values)))
            row.edits = {}
        edits = [Edit(self.name, key, name, old, new, moment, saw) for name, old, new in changes]
        if edits:
            row.edits |= {edit.field: edit for edit in edits}
            if self.habits.marker == "exact":
                row.marker = None
            self._saved(key)
        return edits

    def apply(self, lose=False):
        """Deal with the next write, and return it with what became of it."""
        write = self.writes.popleft()
        row = self.row(write["key"])
        row.written_to = True
        if lose:
            return write, "lost"
        status = self._write(row, write) if self._accepts(row, write) else "precondition_failed"
        if self.habits.receipts:
            receipt = {key: write[key] for key in ("write_id", "entity", "key")}
            receipt |= {"system": self.name, "status": status}
            if status == "precondition_failed":
                receipt["data"] = self._spelled(row.values) or None
            if self.habits.receipt_versions:
                receipt["version"] = row.version
            shown = row.values | {EXISTS: bool(row.values)} if "data" in receipt else {}
            self.receipts.append(Report(receipt, row.version, shown, dict(row.edits)))
        return write, status

    def poll(self):
        for key, row in self.rows.items():
            if row.dirty:
                self._publish(key)

    def read(self, data):
        return {name: c.keep(c.read(data[c.path])) for name, c in self.columns.items() if c.path in data}

    def effect(self, write):
        """The fields that a write sets, existence among them."""
        if write["op"] == "delete":
            return {EXISTS: False}
        return self.read(write["data"]) | ({EXISTS: True} if write.get("creates") else {})

    def _accepts(self, row, write):
        if not row.values:
            return write["op"] == "delete" or write.get("creates") or self.habits.revives
        expected = self.read(write.get("expected") or {})
        return not self.habits.conditional or all(row.values[name] == value for name, value in expected.items())

    def _write(self, row, write):
        old = row.values
        data = {} if write["op"] == "delete" else self.read(write["data"])
        row.values = {} if write["op"] == "delete" else dict.fromkeys(self.columns) | old | data
        if row.values == old and not (old and self.habits.reports_no_ops):
            return "unchanged"
        for name, edit in list(row.edits.items()):
            if self.holds(write["key"], name) != edit.new or not row.values:
                del row.edits[name]
                edit.overwritten_by = write
        if self.habits.marker:
            row.marker = write["write_id"]
        self._saved(write["key"])
        return "applied"

    def _saved(self, key):
        row = self.row(key)
        row.version += 1
        row.dirty = True
        if not self.habits.polled:
            self._publish(key)

    def _publish(self, key, op="upsert"):
        row, habits = self.row(key), self.habits
        before, row.published, row.dirty = row.published, row.values, False
        if not habits.reports or not (before or row.values):
            return
        self._events += 1
        row.announced = True
        event = {"event_id": f"{self.name}{self._events}", "entity": "item", "key": key}
        changed = {name: value for name, value in row.values.items() if not before or value != before[name]}
        shown = row.values if habits.whole_rows else changed
        event |= {"op": op, "data": self._spelled(shown)} if row.values else {"op": "delete"}
        if habits.lists_changed and before and row.values:
            event["changed"] = [self.columns[name].path for name in changed]
            shown = changed
        if habits.gives_before and before:
            event["before"] = self._spelled(before if habits.whole_rows else {n: before[n] for n in shown or before})
        if habits.versions:
            event["version"] = row.version
        if row.marker:
            event |= {"causation_id": row.marker, "actor": "integration"}
        for edit in row.edits.values():
            edit.published = True
        self.reports.append(Report(event, row.version, shown | {EXISTS: bool(row.values)}, dict(row.edits)))

    def kept(self, values):
        return {name: self.columns[name].keep(value) for name, value in values.items()}

    def _spelled(self, values):
        return {self.columns[name].path: self.columns[name].spell(value) for name, value in values.items()}
