"""The events that every contender is given.

Both systems report the same run of states for a record. So whichever topic a contender happens to read first, each
state is one edit and one echo, and all contenders must agree on what is written.
"""

import random
from datetime import UTC, datetime

import orjson

SYSTEMS = ("crm", "erp")
START = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
WORDS = ["Alder", "Birch", "Cedar", "Dock", "Elm", "Fjord", "Grove", "Harbour", "Iris", "Juniper"]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


# Each gives a value that no earlier serial number gave, but for the boolean.
KINDS = [
    ("text", lambda n: f"{WORDS[n % 10]} Trading {n}"),
    ("text", lambda n: f"{n} {WORDS[n % 7]} Street"),
    ("text", lambda n: f"{WORDS[n % 9]}ville {n}"),
    ("email", lambda n: f"buyer{n}@example.com"),
    ("phone", lambda n: f"+4202{n % 10**8:08}"),
    ("integer", lambda n: n),
    ("decimal", lambda n: f"{n // 100}.{n % 100:02}"),
    ("boolean", lambda n: n % 2 == 0),
    ("date", lambda n: iso(n % 40_000 * 86_400)[:10]),
    ("datetime", lambda n: iso(START + n)),
]


class Mix:
    """Edits and their echoes, with 10% of events repeated and 1% of edits in conflict."""

    fields = 10
    records = 50_000
    share = 1.0
    """Of the usual number of events in a round."""
    seconds_apart = 0.02

    def __init__(self, scale=1.0, seed=0):
        self.records = max(int(self.records * scale), 1)
        self.random = random.Random(seed)
        self.kinds = {f"{KINDS[n % 10][0]}_{n}": KINDS[n % 10] for n in range(self.fields)}
        self.editable = [name for name, (kind, _) in self.kinds.items() if kind != "boolean"]
        self.edited = {}
        self.in_conflict = set()
        self.serial = self.records

    def topology(self, name):
        return {
            "name": name,
            "systems": {system: self.system(name, system) for system in SYSTEMS},
            "entities": {"customer": {"fields": {field: {"type": kind} for field, (kind, _) in self.kinds.items()}}},
        }

    def system(self, name, system):
        return {"changes": f"{name}.{system}.changes", "writes": f"{name}.{system}.writes"}

    def row(self, record):
        return {field: make(record) for field, (_, make) in self.kinds.items()} | self.edited.get(record, {})

    def event(self, system, record, row, op):
        self.serial += 1
        return system, b"%d" % record, self.encode(system, record, row, op)

    def encode(self, system, record, row, op):
        event = {"event_id": f"{system}-{self.serial}", "entity": "customer", "key": str(record), "op": op}
        at = iso(START + self.serial * self.seconds_apart)
        return orjson.dumps(event | {"version": self.serial, "occurred_at": at, "actor": "u9", "data": row})

    def first_start(self):
        for record in range(self.records):
            row = self.row(record)
            for system in SYSTEMS:
                yield self.event(system, record, row, "snapshot")

    def edit(self, record, field):
        self.edited.setdefault(record, {})[field] = self.kinds[field][1](self.serial + 1)
        return self.row(record)

    def round(self, size):
        events, chance = [], self.random.random
        while len(events) < size * self.share:
            record, field = self.random.randrange(self.records), self.random.choice(self.editable)
            if record in self.in_conflict:
                continue
            first, second = self.random.sample(SYSTEMS, 2)
            row = self.edit(record, field)
            events.append(self.event(first, record, row, "upsert"))
            if chance() < 0.01:
                self.in_conflict.add(record)
                row = self.edit(record, field)
            events.append(self.event(second, record, row, "upsert"))
            events += [event for event in events[-2:] if chance() < 0.11]
        return events


class Wide(Mix):
    """The mix, on records of 100 fields."""

    fields = 100
    records = 15_000
    share = 0.5


class Cold(Mix):
    """The mix, over ten times as many records as the worker's cache holds."""

    records = 500_000


class Hot(Mix):
    """One record, edited once a second in a one-way flow, so that no breaker trips."""

    records = 1
    seconds_apart = 1

    def system(self, name, system):
        return {"changes": f"{name}.crm.changes"} if system == "crm" else {"writes": f"{name}.erp.writes"}

    def first_start(self):
        yield self.event("crm", 0, self.row(0), "snapshot")

    def round(self, size):
        return [self.event("crm", 0, self.edit(0, self.random.choice(self.editable)), "upsert") for _ in range(size)]


class Debezium(Mix):
    """The mix, as PostgreSQL's connector sends it, with the schema in every message."""

    def system(self, name, system):
        return super().system(name, system) | {"format": "debezium"}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        types = {"integer": {"type": "int64"}, "boolean": {"type": "boolean"}}
        types["datetime"] = {"type": "string", "name": "io.debezium.time.ZonedTimestamp", "version": 1}
        types["date"] = {"type": "int32", "name": "io.debezium.time.Date", "version": 1}
        columns = [{"type": "int64", "optional": False, "field": "id"}]
        for field, (kind, _) in self.kinds.items():
            columns.append(types.get(kind, {"type": "string"}) | {"optional": True, "field": field})
        row = {"type": "struct", "fields": columns, "optional": True, "name": "shop.public.customer.Value"}
        source = [
            {"type": "string" if isinstance(value, str | None) else "int64", "optional": True, "field": name}
            for name, value in self.source("false").items()
        ]
        counts = [{"type": "int64", "optional": True, "field": name} for name in ("ts_ms", "ts_us", "ts_ns")]
        parts = [row | {"field": "before"}, row | {"field": "after"}]
        parts.append({"type": "struct", "fields": source, "optional": False, "field": "source"})
        parts += [{"type": "string", "optional": False, "field": "op"}, *counts]
        envelope = {"type": "struct", "fields": parts, "optional": False, "name": "shop.public.customer.Envelope"}
        self.schema = orjson.Fragment(orjson.dumps(envelope))
        self.key_schema = {
            "type": "struct",
            "fields": columns[:1],
            "optional": False,
            "name": "shop.public.customer.Key",
        }

    def source(self, snapshot):
        lsn, ms = self.serial * 200, int((START + self.serial * self.seconds_apart) * 1000)
        source = {"version": "3.7.1.Final", "connector": "postgresql", "name": "shop", "ts_ms": ms}
        source |= {"snapshot": snapshot, "db": "shop", "sequence": f'["{lsn - 100}","{lsn}"]'}
        source |= {"ts_us": ms * 1000, "ts_ns": ms * 10**6, "schema": "public", "table": "customer"}
        return source | {"txId": self.serial, "lsn": lsn, "xmin": None, "origin": None, "origin_lsn": None}

    def event(self, system, record, row, op):
        key = orjson.dumps({"schema": self.key_schema, "payload": {"id": record}})
        return system, key, super().event(system, record, row, op)[2]

    def encode(self, system, record, row, op):
        days = {f: (datetime.fromisoformat(v) - datetime(1970, 1, 1)).days for f, v in row.items() if f[:5] == "date_"}
        source = self.source("true" if op == "snapshot" else "false")
        payload = {"before": None, "after": {"id": record} | row | days, "source": source}
        payload |= {"op": "r" if op == "snapshot" else "u"} | {t: source[t] for t in ("ts_ms", "ts_us", "ts_ns")}
        return orjson.dumps({"schema": self.schema, "payload": payload})


WORKLOADS = {"mix": Mix, "wide": Wide, "debezium": Debezium, "hot": Hot, "cold": Cold}
