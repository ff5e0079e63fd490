"""A table as a target. Each write's ID goes into a ledger in the write's own transaction, so none is applied twice."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Lock

import sqlalchemy as sa

from echoless.codec import FORMAT
from echoless.core.inputs import Values
from echoless.delivery import databases
from echoless.delivery.calls import Call, Failure, Kind, Result, Write, quoted
from echoless.delivery.compare import compare
from echoless.delivery.rows import Rows, table_name
from echoless.topology import End, Entity
from echoless.topology.deliver import Deliver

BATCH = 100
PRUNE_EVERY, PRUNE_ROWS = 10, 20_000
CLOCK_SKEW = 86_400


def ledger_table(path: str) -> sa.Table:
    name, schema = table_name(path)
    return sa.Table(
        name,
        sa.MetaData(),
        sa.Column("write_id", sa.String(128), primary_key=True),
        sa.Column("outcome", sa.String(32), nullable=False),
        sa.Column("assigned_key", sa.Text),
        sa.Column("keep_until", sa.BigInteger, nullable=False, index=True),
        sa.Column("format", sa.SmallInteger, nullable=False),
        schema=schema,
        mysql_engine="InnoDB",
    )


class SqlTarget:
    def __init__(self, entity: Entity, end: End, settings: Deliver) -> None:
        assert settings.sql is not None and settings.sql.url is not None
        self.entity, self.end, self.sql = entity, end, settings.sql
        self.engine = databases.connect(settings.sql.url, settings.timeout, end.system)
        self.ledger = ledger_table(settings.sql.ledger)
        connections = 1 if self.engine.name == "sqlite" else databases.CONNECTIONS
        self.pool = ThreadPoolExecutor(connections, f"sql-{end.system}")
        self._rows: Rows | None = None
        self._preparing = Lock()
        self._pruned = 0.0

    def start(self, calls: list[Call]) -> None:
        for start in range(0, len(calls), BATCH):
            self.pool.submit(self._run, calls[start : start + BATCH])

    def read(self, key: str, account: str | None = None) -> Values | None:
        try:
            rows = self._prepared()
            with self.engine.connect() as connection:
                return rows.read(connection, Write("", self.end.entity, key, "upsert", account=account))
        except sa.exc.DBAPIError as error:
            raise Failure.of(self._result(error)) from None

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.engine.dispose()

    def _prepared(self) -> Rows:
        with self._preparing:
            if self._rows is None:
                try:
                    self.ledger.create(self.engine, checkfirst=True)
                except sa.exc.DBAPIError:
                    self.ledger.create(self.engine, checkfirst=True)  # Another worker may have made it meanwhile.
                with self.engine.connect() as connection:
                    self._rows = Rows(connection, self.entity, self.end, self.sql)
            return self._rows

    def _run(self, calls: list[Call]) -> None:
        results = self._try(calls)
        if isinstance(results, Result) and results.kind in (Kind.REFUSED, Kind.BUSY):
            if len(calls) > 1:
                # One write spoiled the batch. Halving finds it, and the others go through.
                self._run(calls[: len(calls) // 2])
                self._run(calls[len(calls) // 2 :])
                return
            if results.kind is Kind.REFUSED:
                # What it ran into may be its own twin, or a row made since it looked. Only a second refusal stands.
                results = self._try(calls)
            if isinstance(results, Result) and results.kind is Kind.REFUSED:
                results = self._try(calls, replace(results, final=True))
        for index, call in enumerate(calls):
            call.result = results if isinstance(results, Result) else results[index]

    def _try(self, calls: list[Call], refusal: Result | None = None) -> list[Result] | Result:
        """One transaction. A lone result is why all of it failed."""
        committing = False
        try:
            if time.time() >= min(call.deadline for call in calls):
                return Result(Kind.UNAVAILABLE, "the attempt's time ran out before it was sent", overloaded=True)
            rows = self._prepared()
            with self.engine.begin() as connection:
                results = self._apply(connection, rows, calls, refusal)
                self._prune(connection)
                committing = True
            return results
        except Failure as failure:
            return failure.result
        except sa.exc.DBAPIError as error:
            result = self._result(error)
            return replace(result, kind=Kind.UNKNOWN) if committing and result.kind is Kind.UNAVAILABLE else result
        except Exception as error:
            return Result(Kind.UNKNOWN if committing else Kind.BUSY, f"the call failed ({type(error).__name__})")

    def _apply(self, connection: sa.Connection, rows: Rows, calls: list[Call], refusal: Result | None) -> list[Result]:
        """Every outcome enters the ledger, so that a frozen worker cannot apply a write that was reported as failed."""
        ledger, ids = self.ledger, [call.write.write_id for call in calls]
        known = {row.write_id: row for row in connection.execute(ledger.select().where(ledger.c.write_id.in_(ids)))}
        keep_until = int(time.time() + self.sql.remembers + CLOCK_SKEW)
        results, entries = [], []
        for call in calls:
            write = call.write
            if (earlier := known.get(write.write_id)) is not None:
                result = Result(Kind[earlier.outcome.upper()], assigned_key=earlier.assigned_key, final=True)
                if result.kind is Kind.PRECONDITION_FAILED:
                    result = replace(result, found=self._found(connection, rows, write))
                elif result.kind is Kind.REFUSED:
                    result = replace(result, why="the database refused an earlier attempt")
            elif call.only_check:
                result = self._check(connection, rows, write)
            else:
                result = refusal or rows.apply(connection, write)
                entry = {"write_id": write.write_id, "outcome": result.kind.name.lower(), "format": FORMAT}
                entries.append(entry | {"assigned_key": result.assigned_key, "keep_until": keep_until})
            results.append(result)
        if entries:
            connection.execute(ledger.insert(), entries)
        return results

    def _found(self, connection: sa.Connection, rows: Rows, write: Write) -> Values | None:
        found, paths = rows.read(connection, write), self.end.paths
        return found and paths.place({field: found[field] for field in paths.pick(write.expected)})

    def _check(self, connection: sa.Connection, rows: Rows, write: Write) -> Result:
        """The ledger may have forgotten it, but a record still shows whether it was written."""
        if rows.is_action or write.target_key(self.sql.generated_key) is None:
            return Result(Kind.ABSENT)
        verdict = compare(self.end, write, rows.read(connection, write))
        return verdict if isinstance(verdict, Result) else Result(Kind.ABSENT)

    def _prune(self, connection: sa.Connection) -> None:
        now, until = time.time(), self.ledger.c.keep_until
        if now - self._pruned >= PRUNE_EVERY:
            self._pruned = now
            oldest = sa.select(until).where(until < int(now)).order_by(until).limit(PRUNE_ROWS).subquery()
            if (last := connection.scalar(sa.select(sa.func.max(oldest.c.keep_until)))) is not None:
                connection.execute(self.ledger.delete().where(until <= last))

    def _result(self, error: sa.exc.DBAPIError) -> Result:
        kind, code = databases.meaning(error)
        if kind is Kind.UNAVAILABLE:
            self._rows = None  # The table may have changed.
        said = quoted(str(error.orig), [self.engine.url.password or ""])
        return Result(kind, f"the database answered {code}", said, overloaded=kind is Kind.UNAVAILABLE)
