"""Odd topologies, drawn from a seed. Not every one is valid."""

from random import Random

STORED = {
    "text": [
        {"max_length": 3},
        {"max_length": 35},
        {"empty": "n/a"},
        {"values": {"open": "O", "done": "D"}},
        {"values": {"open": 1, "done": 2, "void": 2, "new": 3}, "back": {2: "done"}},
    ],
    "email": [{"max_length": 12}],
    "phone": [{"max_length": 16}],
    "integer": [{"empty": 0}, {"values": {0: "none", 1: "one", 2: "two"}}],
    "decimal": [{"scale": 0}, {"scale": 2, "rounding": "floor"}],
    "boolean": [{"values": {True: "X", False: ""}}, {"values": {True: 1, False: 0}}],
    "date": [{"empty": "0000-00-00"}],
    "datetime": [
        {"timezone": "America/New_York"},
        {"time_precision": "day"},
        {"timezone": "Asia/Kolkata", "time_precision": "minute"},
    ],
    "set": [],
    "json": [],
}
HTTP = {
    "url": "https://api.invalid",
    "create": {"method": "POST", "path": "/things"},
    "read": "GET /things/{key}",
    "update": "PATCH /things/{key}",
    "delete": "DELETE /things/{key}",
}
RULES = [{"stale": "review"}, {"stale": "reconcile"}, {"confirm_within": "1m"}, {"confirm_within": "2d"}]
RULES += [{"dead_letter": {"also": ["echo", "duplicate", "unchanged", "stale"]}}, {"case_deadline": "10m"}]
RULES += [{"limits": {"record_per_minute": 10, "chain_hops": 5}}, {"limits": {"record_per_minute": 300}}]


class Draw(Random):
    def maybe(self, share, **lines):
        return lines if self.random() < share else {}

    def some(self, names, least=1):
        return self.sample(names, self.randint(least, len(names)))

    def system(self, name, linked):
        role = self.choice(["both"] * 4 + ["changes", "writes"])
        lines = {side: f"{name}.{side}" for side in ("changes", "writes") if role in (side, "both")}
        lines |= self.maybe(0.7 * linked, own_ids=True, **self.maybe(0.5, reference="ref"))
        if "writes" in lines:
            http = HTTP | {"create": HTTP["create"] | ({"key": "id"} if "own_ids" in lines else {})}
            http |= self.maybe(0.5, idempotency={"remembers": "1h"})
            sql = {"url": "sqlite:///never.db", "table": "things"} | self.maybe("own_ids" in lines, generated_key=True)
            way = self.choice([{"http": http}, {"sql": sql}]) | self.maybe(0.2, per_minute=30)
            lines |= self.maybe(0.4, deliver=way | self.maybe(0.2, concurrency=1) | self.maybe(0.2, attempts=2))
            lines |= self.maybe(0.2, confirm="receipt" if "changes" in lines else "none")
        return lines

    def field(self, name, systems):
        kind = self.choice(list(STORED))
        stored = {s: self.choice([{}, *STORED[kind]]) | self.maybe(0.3, path=f"in.{name}") for s in systems}
        return (
            {"type": kind, "stored": {system: stored[system] for system in self.some(systems, 0)}}
            | self.maybe(0.3, owner=self.some(systems), **self.maybe(0.3, initial_by=self.some(systems)))
            | self.maybe(0.1, immutable=True)
            | self.maybe(0.15, systems=self.some(systems, 2))
            | self.maybe(0.3, group="together")
            | self.maybe(0.3, conflict=self.choice(["keep_first", {"prefer": self.some(systems)}]))
        )


def odd(seed):
    draw = Draw(seed)
    names, linked = ["a", "b", "c", "d"][: draw.choice([2, 2, 3, 4])], draw.random() < 0.3
    fields = {f"f{n}": draw.field(f"f{n}", names) for n in range(draw.randint(1, 4))}
    entity = {"fields": fields} | draw.maybe(0.2, kind="action")
    if fields["f0"]["type"] in ("email", "phone", "date", "decimal"):
        entity |= draw.maybe(linked, match=["f0"])
    entity |= draw.maybe(0.3, create_by=draw.some(names)) | draw.maybe(0.3, delete_by=draw.some(names))
    systems = {name: draw.system(name, linked) for name in names}
    return {"name": "odd", "systems": systems, "entities": {"thing": entity}} | draw.maybe(0.4, **draw.choice(RULES))
