"""Reconcile: compare every record of an entity, from its state and from exports, and repair through the core."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from echoless.agents.inbox import partition_of
from echoless.agents.link import Linker
from echoless.codec import canonical, decoder, dumps, loads
from echoless.core.inputs import Repair, record_id
from echoless.core.record import Record
from echoless.errors import EcholessError, UsageError
from echoless.operate.compare import Choices, Comparison, Difference, Exported
from echoless.operate.exports import Export
from echoless.operate.links import translated
from echoless.operate.masking import MASK, sensitive
from echoless.operate.snapshot import Snapshot
from echoless.operate.sync import Progress, Sync, unwatched
from echoless.topology import Entity, Plan

CATCH_UP = 30
"""Seconds to wait for the workers to read their sources up to the time of the exports."""

SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE exported (
        part INTEGER, record TEXT, system TEXT, line INTEGER, key TEXT, account TEXT, data BLOB,
        PRIMARY KEY (part, record, system)
    ) WITHOUT ROWID;
    CREATE TABLE repairs (part INTEGER, command BLOB);
"""

_decode_repair = decoder(Repair).decode


@dataclass(frozen=True, slots=True)
class Finding:
    """One record on which the systems disagree. Sensitive values are masked."""

    entity: str
    key: str
    account: str | None
    differences: list[Difference]


class Reconciliation:
    """Exports and proposed repairs wait on disk, so memory does not grow with the number of records.

    `counts` has the records that were `equal`, `in_flight`, `changed_since_export`, `repairable`, and those with
    something `left`; after `apply`, also `repaired` and `outdated`.
    """

    def __init__(self, plan: Plan, database: sqlite3.Connection, choices: Choices, by: str, why: str) -> None:
        self.plan, self.database, self.choices, self.by, self.why = plan, database, choices, by, why
        self.systems: list[str] = []
        self.as_of: float | None = None
        self.counts = Counter(dict.fromkeys(("equal", "in_flight", "changed_since_export", "repairable", "left"), 0))

    def load(self, export: Export, as_of: float, linker: Linker | None = None) -> int:
        """Take in an export that began at `as_of`. Returns its number of records."""
        system, loaded = export.end.system, 0
        self.systems.append(system)
        self.as_of = min(as_of, self.as_of or as_of)
        for row in translated(export, linker):
            name = record_id(export.entity.name, row.key, row.account)
            where = (partition_of(name, self.plan.partitions), name, system)
            values = (*where, row.line, row.key, row.account, dumps(row.data))
            if self.database.execute("INSERT OR IGNORE INTO exported VALUES (?, ?, ?, ?, ?, ?, ?)", values).rowcount:
                loaded += 1
                continue
            asked = "SELECT line, data FROM exported WHERE part = ? AND record = ? AND system = ?"
            line, data = self.database.execute(asked, where).fetchone()
            if canonical(loads(data)) != canonical(row.data):
                raise export.fault(row.line, f"line {line} has the same key with other values; keep one of them")
        return loaded

    def findings(self, sync: Sync, entities: list[Entity], progress: Progress = unwatched) -> Iterator[Finding]:
        for partition in range(self.plan.partitions):
            progress("Comparing partitions", partition, self.plan.partitions)
            with self.caught_up(sync, partition) as snapshot:
                for entity in entities:
                    yield from self.compare(snapshot, entity)

    @contextmanager
    def caught_up(self, sync: Sync, partition: int) -> Iterator[Snapshot]:
        """An edit that an export shows, and that still waits in a topic, must not pass for drift."""
        deadline = time.monotonic() + CATCH_UP
        while True:
            with sync.snapshot(partition) as snapshot:
                if self.as_of is None or snapshot.agent.clock() >= self.as_of:
                    yield snapshot
                    return
            if time.monotonic() > deadline:
                raise EcholessError("the workers have not read up to the time of the exports; see `echoless status`")
            time.sleep(1)

    def compare(self, snapshot: Snapshot, entity: Entity) -> Iterator[Finding]:
        hidden, counts = sensitive(self.plan, entity.name), self.counts
        since = snapshot.agent.clock() - entity.rules.confirm_within
        for name, record, exported in self.records(snapshot, entity):
            if record.is_in_flight(entity.ends, since):
                counts["in_flight"] += 1
                continue
            if self.as_of is not None and record.touched_at >= self.as_of:
                counts["changed_since_export"] += 1
                continue
            proposal = Comparison(entity, record, exported, self.choices).propose()
            if not (differences := proposal.differences):
                counts["equal"] += 1
                continue
            assert record.key is not None
            counts["left"] += any(difference.winner is None for difference in differences)
            if any(difference.winner for difference in differences):
                counts["repairable"] += 1
                repair = Repair(
                    record=name,
                    by=self.by,
                    why=self.why,
                    entity=entity.name,
                    key=record.key,
                    turn=record.turn,
                    account=record.account,
                    reports=proposal.reports,
                    choose=proposal.choose,
                )
                self.database.execute("INSERT INTO repairs VALUES (?, ?)", (snapshot.partition, dumps(repair)))
            for difference in differences:
                if difference.field in hidden:
                    difference.values = dict.fromkeys(difference.values, MASK)
            yield Finding(entity.name, record.key, record.account, differences)

    def records(self, snapshot: Snapshot, entity: Entity) -> Iterator[tuple[str, Record, Exported]]:
        """The records that the state has, and then those that only exports have."""
        take = "DELETE FROM exported WHERE part = ? AND record = ?"
        read = "SELECT system, data FROM exported WHERE part = ? AND record = ?"
        rest = "SELECT record, key, account FROM exported WHERE part = ? ORDER BY record LIMIT 1"

        def rows(name: str) -> Exported:
            if not self.systems:
                return {}
            found = {system: loads(data) for system, data in self.database.execute(read, (snapshot.partition, name))}
            self.database.execute(take, (snapshot.partition, name))
            return {system: found.get(system) for system in self.systems}

        for name, record in snapshot.records(entity.name):
            yield name, record, rows(name)
        while first := self.database.execute(rest, (snapshot.partition,)).fetchone():
            yield first[0], Record(entity.name, *first[1:]), rows(first[0])

    def repairs(self) -> Iterator[tuple[int, Repair]]:
        for partition, command in self.database.execute("SELECT part, command FROM repairs"):
            yield partition, _decode_repair(command)

    def apply(self, sync: Sync, progress: Progress = unwatched) -> None:
        """The core refuses the repair of a record that has changed since it was compared."""
        sent = sync.send(self.repairs())
        sync.wait(sent.reached, progress)
        self.counts.update(repaired=0, outdated=0)
        self.counts.update("outdated" if d["outcome"] == "rejected" else "repaired" for d in sync.decisions(sent))


@contextmanager
def reconciliation(plan: Plan, choices: Choices, by: str, why: str) -> Iterator[Reconciliation]:
    if choices.prefer is not None and choices.prefer not in plan.systems:
        raise UsageError(f"there is no system {choices.prefer!r}, only {', '.join(plan.systems)}")
    with TemporaryDirectory(prefix="echoless-") as folder, closing(sqlite3.connect(Path(folder) / "rows")) as database:
        database.executescript(SCHEMA)
        yield Reconciliation(plan, database, choices, by, why)


def entities_of(plan: Plan, name: str | None, exported: list[str]) -> list[Entity]:
    """The entities to compare. Exports are of one entity, which must live in each of their systems."""
    records = {entity.name: entity for entity in plan.entities.values() if entity.kind == "record"}
    if name is not None and name not in records:
        raise UsageError(f"{name!r} is not an entity that can be reconciled; there are {', '.join(records)}")
    chosen = list(records.values()) if name is None else [records[name]]
    if exported and len(chosen) != 1:
        raise UsageError(f"name the entity that the exports hold: {', '.join(records)}")
    for system in exported:
        if system not in chosen[0].ends:
            raise UsageError(f"{chosen[0].name} does not live in {system!r}, only in {', '.join(chosen[0].ends)}")
        if exported.count(system) > 1:
            raise UsageError(f"there are two exports of {system}; join them, since each must be complete")
    return chosen
