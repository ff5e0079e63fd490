"""One entity's rows in one table: reading, locking and changing them."""

from typing import Any

import sqlalchemy as sa

from echoless.core.inputs import Values
from echoless.core.record import MISSING
from echoless.delivery import templates
from echoless.delivery.calls import Failure, Kind, Result, Write
from echoless.delivery.columns import Column
from echoless.delivery.compare import compare
from echoless.formats.base import split_key
from echoless.topology import BadValue, End, Entity, split_path
from echoless.topology.deliver import Sql, texts


class AsIs(sa.types.UserDefinedType[Any]):
    """No conversion and no cast: the database takes a value as the type of its column."""

    cache_ok = True


def table_name(path: str) -> tuple[str, str | None]:
    *schema, name = split_path(path)
    return name, ".".join(schema) or None


class Rows:
    def __init__(self, connection: sa.Connection, entity: Entity, end: End, settings: Sql) -> None:
        """Reads the table's definition. Raises `Failure` if it does not fit, so that writes wait until it does."""
        self.end, self.settings, self.is_action = end, settings, entity.kind == "action"
        name, schema = table_name(settings.table) if settings.table else (entity.name, None)
        inspector, dialect = sa.inspect(connection), connection.dialect.name
        try:
            kinds = {column["name"]: column["type"] for column in inspector.get_columns(name, schema)}
        except sa.exc.NoSuchTableError:
            raise Failure(Kind.UNAVAILABLE, f"there is no table {name}") from None
        primary = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        keys = list(settings.key) or [column for column in primary if column not in settings.scope]
        if not keys:
            raise Failure(Kind.UNAVAILABLE, f"{name} has no primary key; name the columns in `key`")

        def column(wanted: str, field: str | None = None) -> Column:
            if wanted not in kinds:
                raise Failure(Kind.UNAVAILABLE, f"{name} has no column {wanted}")
            described = (end.forms[field].type, end.forms[field]) if field else ()
            return Column(wanted, kinds[wanted], dialect == "sqlite", *described)

        self.keys = [column(key) for key in keys]
        self.fields = {field: column(form.steps[0], field) for field, form in end.forms.items()}
        self.others = {other: column(other) for other in (*settings.scope, *settings.also)}
        columns = [sa.Column(column_name, AsIs(), quote=True) for column_name in kinds]
        self.table = table = sa.Table(name, sa.MetaData(), *columns, schema=schema, quote=True)
        as_text = {c.name for c in self.fields.values() if c.holds_json and dialect == "postgresql"}
        shown = [
            (sa.cast(table.c[c.name], sa.Text) if c.name in as_text else table.c[c.name]).label(f"f{n}")
            for n, c in enumerate(self.fields.values())
        ]
        self.identity = [*keys, *settings.scope]
        where = [table.c[key] == sa.bindparam(f"echoless_{n}", type_=AsIs()) for n, key in enumerate(self.identity)]
        self.select = sa.select(*shown).where(*where).limit(2)
        self.lock = self.select.with_for_update(key_share=True)
        self.update, self.delete, self.insert = (
            table.update().where(*where),
            table.delete().where(*where),
            table.insert(),
        )
        self.returns_key = settings.generated_key and connection.dialect.insert_returning
        if self.returns_key:
            self.insert = self.insert.returning(table.c[keys[0]])

    def read(self, connection: sa.Connection, write: Write, lock: bool = False) -> Values | None:
        rows = connection.execute(self.lock if lock else self.select, self.where(write)).all()
        if len(rows) > 1:
            raise Failure(Kind.REFUSED, "more than one row has this key")
        return {f: c.from_sql(v) for (f, c), v in zip(self.fields.items(), rows[0], strict=True)} if rows else None

    def apply(self, connection: sa.Connection, write: Write) -> Result:
        """The row stays locked from the comparison to the commit."""
        is_new = write.op == "create" or write.target_key(self.settings.generated_key) is None
        found = None if is_new else self.read(connection, write, lock=True)
        changes = compare(self.end, write, found)
        if isinstance(changes, Result):
            return changes
        if write.op == "delete":
            connection.execute(self.delete, self.where(write))
            return Result(Kind.APPLIED)
        row = self.filled(self.settings.also, write)
        row |= {self.fields[field].name: converted(self.fields[field], raw) for field, raw in changes.items()}
        if found is not None:
            connection.execute(self.update, row | self.where(write))
            return Result(Kind.APPLIED)
        if not self.settings.generated_key:
            connection.execute(self.insert, row | self.identify(write))
            return Result(Kind.APPLIED)
        made = connection.execute(self.insert, row | self.filled(self.settings.scope, write))
        return Result(Kind.APPLIED, assigned_key=str(made.scalar_one() if self.returns_key else made.lastrowid))

    def identify(self, write: Write) -> dict[str, Any]:
        scope = self.settings.scope
        templates.require_account(write, self.settings.generated_key or any("{account}" in t for t in texts(scope)))
        try:
            parts = split_key(write.key or "", len(self.keys))
        except ValueError as error:
            raise Failure(Kind.REFUSED, str(error)) from None
        row = {key.name: converted(key, part) for key, part in zip(self.keys, parts, strict=True)}
        row |= self.filled(scope, write)
        if missing := [name for name in self.identity if row.get(name) is None]:
            raise Failure(Kind.REFUSED, f"the write has nothing to put in {missing[0]}")
        return row

    def where(self, write: Write) -> dict[str, Any]:
        row = self.identify(write)
        return {f"echoless_{n}": row[name] for n, name in enumerate(self.identity)}

    def filled(self, columns: dict[str, Any], write: Write) -> dict[str, Any]:
        given = templates.fill(columns, write)
        return {name: converted(self.others[name], raw) for name, raw in given.items() if raw is not MISSING}


def converted(column: Column, raw: Any) -> Any:
    try:
        return column.to_sql(raw)
    except BadValue as error:
        raise Failure(Kind.REFUSED, f"column {column.name}: {error}") from None
