"""The words that scenarios are written in.

    @entity(name="text")
    def test_an_edit_travels(sync):
        sync.start(name="Ada")
        sync.save("crm", name="Ida").gives("passed", erp={"name": "Ida"})

`gives` is exact: a write, dead letter or alert that it does not name must not have happened.
"""

import json
from collections import defaultdict
from itertools import count

DELETE = "delete"

# erp, crm and shop sync both ways; the warehouse is only written to, and the registry only read.
SYSTEMS = {
    "crm": ["changes", "writes"],
    "erp": ["changes", "writes"],
    "shop": ["changes", "writes"],
    "warehouse": ["writes"],
    "registry": ["changes"],
}


def entity(options=None, /, **fields):
    """Give a test an entity of its own. A field is its type or its whole entry; `among` lists the systems."""

    def declare(test):
        settings = dict(options or {})
        among = settings.pop("among", ["crm", "erp"])
        entries = {name: {"type": field} if isinstance(field, str) else field for name, field in fields.items()}
        test.entity = settings | {"fields": {name: {"systems": among} | entry for name, entry in entries.items()}}
        test.among = among
        return test

    return declare


def topology(name, tests):
    used = sorted({system for test in tests for system in test.among})
    systems = {system: {kind: f"{name}-{system}.{kind}" for kind in SYSTEMS[system]} for system in used}
    entities = {test.__name__: test.entity for test in tests}
    # Scenarios share a worker, and their bad input would add up to an alert in the middle of another.
    return {"name": name, "systems": systems, "entities": entities, "limits": {"invalid_share_alert": "off"}}


class Step:
    """All that one input caused."""

    def __init__(self, name, records):
        found = defaultdict(list)
        for record in records:
            found[record.topic.removeprefix(name)[1:]].append(record)
        self.decisions = [record.value for record in found["decisions"] if record.value["input"] == "change"]
        self.letters = [record.value for record in found["dead-letter"]]
        self.alerts = [record.value for record in found["alerts"]]
        self.writes = {}
        for system in SYSTEMS:
            for record in found[f"{system}.writes"]:
                assert system not in self.writes, f"one input made two writes to {system}"
                self.writes[system] = record.value
        for record in found["dead-letter"]:
            assert dict(record.headers)["reason"] in (record.value["reason"], record.value["reason"].encode())
            assert record.value["detail"]

    def gives(self, outcome=None, /, dead=(), alerts=(), **writes):
        """Check the decision's outcome, the dead letters' reasons, the alerts and each target's write."""
        dead = [dead] if isinstance(dead, str) else dead
        assert {
            "writes": {to: DELETE if write["op"] == DELETE else write["data"] for to, write in self.writes.items()},
            "dead": sorted(letter["reason"] for letter in self.letters),
            "outcome": [decision["outcome"] for decision in self.decisions],
            "alerts": [alert["kind"] for alert in self.alerts],
        } == {"writes": writes, "dead": sorted(dead), "outcome": [outcome] if outcome else [], "alerts": list(alerts)}
        return self

    @property
    def letter(self):
        [letter] = self.letters
        return letter

    def case(self, *, open, **fields):
        """Check whether the one dead letter waits for a person, and the values that it shows."""
        assert self.letter["open"] is open
        assert {name: self.letter["fields"].get(name) for name in fields} == fields
        return self


class Sync:
    """One record of one entity. Event IDs are fresh and versions rise, unless a step gives its own."""

    def __init__(self, backend, test, key):
        self.backend = backend
        self.entity = test.__name__
        self.key = key
        self.written = defaultdict(list)
        self._among = test.among
        self._numbers = count(1)
        self._repeat = None

    def start(self, **data):
        """Every system that reports begins with the same snapshot."""
        for system in self._among:
            if "changes" in SYSTEMS[system]:
                self.snapshot(system, **data).gives("unchanged")

    def save(self, system, /, **data):
        return self.change(system, data=data)

    def snapshot(self, system, /, **data):
        return self.change(system, op="snapshot", data=data)

    def delete(self, system, **event):
        return self.change(system, op="delete", **event)

    def marked(self, system, /, **data):
        """A save that bears every mark of our last write to that system."""
        write = self.written[system][-1]
        marks = {"causation_id": write["write_id"], "origin_system": write["origin_system"], "actor": "integration"}
        return self.change(system, data=data, correlation_id=write["correlation_id"], **marks)

    def event(self, **event):
        """A change event. A member given as `...` is left out."""
        number = next(self._numbers)
        event = {"event_id": f"e{number}", "entity": self.entity, "key": self.key, "version": number} | event
        return {name: value for name, value in event.items() if value is not ...}

    def change(self, system, **event):
        return self.send(system, json.dumps(self.event(**event)).encode())

    def send(self, system, value):
        self._repeat = self.topic(system), value
        return self._step(self.backend.change(*self._repeat))

    def topic(self, system):
        return f"{self.backend.name}-{system}.changes"

    def receipt(self, system, status, *, write=-1, **more):
        """Answer one of the writes to that system, by default the last."""
        about = {"write_id": self.written[system][write]["write_id"], "entity": self.entity, "key": self.key}
        receipt = about | {"system": system, "status": status} | more
        return self._step(self.backend.receipt(json.dumps(receipt).encode(), self._repeat))

    def wait(self, seconds, *, for_letter=False):
        return self._step(self.backend.wait(seconds, for_letter))

    def _step(self, records):
        step = Step(self.backend.name, records)
        for system, write in step.writes.items():
            assert (write["entity"], write["key"]) == (self.entity, self.key)
            assert write["write_id"] not in [old["write_id"] for olds in self.written.values() for old in olds]
            self.written[system].append(write)
        return step
