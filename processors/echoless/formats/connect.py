"""Kafka Connect's JSON: the schema wrapper, and what its logical types say about each column."""

import re
from functools import lru_cache, partial
from typing import Any

from msgspec import Raw, Struct

from echoless.codec import UNREADABLE, decoder
from echoless.formats import wire
from echoless.formats.base import BOM, BadEvent, parse
from echoless.formats.wire import Convert
from echoless.topology import BadValue, Form

DECIMAL = "org.apache.kafka.connect.data.Decimal"
JSON = "io.debezium.data.Json"
ENUM_SET = "io.debezium.data.EnumSet"
LOGICAL: dict[str, Convert] = {
    "io.debezium.data.VariableScaleDecimal": partial(wire.decimal, None),
    "io.debezium.time.MicroTimestamp": partial(wire.moment, "microseconds", ""),
    "io.debezium.time.NanoTimestamp": partial(wire.moment, "nanoseconds", ""),
    "io.debezium.time.MicroTime": partial(wire.clock, "microseconds"),
    "io.debezium.time.NanoTime": partial(wire.clock, "nanoseconds"),
    **{
        f"{package}.{name}": conversion
        for package in ("io.debezium.time", "org.apache.kafka.connect.data")
        for name, conversion in {
            "Date": partial(wire.moment, "days", ""),
            "Timestamp": partial(wire.moment, "milliseconds", ""),
            "Time": partial(wire.clock, "milliseconds"),
        }.items()
    },
    # These end in Z, though their columns have no zone.
    **dict.fromkeys(
        (f"io.debezium.time.Iso{name}" for name in ("Date", "Timestamp", "Time")),
        lambda raw: raw.removesuffix("Z") if type(raw) is str else raw,
    ),
}
_DECIMAL_TEXT = re.compile(r"-?\d+\.\d+|-\d+")
_MAX_DAYS = 3_000_000


class Schema(Struct, eq=False):
    field: str | None = None
    name: str | None = None
    parameters: dict[str, Any] | None = None
    fields: list["Schema"] = []
    items: "Schema | None" = None

    def part(self, name: str) -> "Schema | None":
        return next((part for part in self.fields if part.field == name), None)


class _Wrapper(Struct):
    schema: Raw
    payload: Raw


_split = decoder(_Wrapper).decode
_schema = lru_cache(maxsize=64)(decoder(Schema | None).decode)


class Unwrapper:
    """Reads messages with or without the wrapper. A schema that repeats is compared as bytes, and not parsed."""

    def __init__(self) -> None:
        self._head = b""
        self._schema: Schema | None = None

    def __call__(self, value: bytes) -> tuple[Schema | None, Any, Raw]:
        """The schema if there is one, the payload, and the payload as it came."""
        if self._head and value.startswith(self._head) and value.endswith(b"}"):
            try:
                return self._schema, *parse(value[len(self._head) : -1])
            except BadEvent:
                pass  # Something may follow the payload.
        if b'"payload"' not in value:
            return None, *parse(value)
        try:
            wrapper = _split(value.removeprefix(BOM))
            text = bytes(wrapper.schema)
            schema = _schema(text)
        except UNREADABLE:
            return None, *parse(value)
        self._head, self._schema = b'{"schema":%b,"payload":' % text, schema
        return schema, *parse(bytes(wrapper.payload))


def by_schema(column: Schema, field_type: str | None = None) -> Convert | None:
    """The conversion that a column's logical type calls for."""
    if column.name == DECIMAL:
        scale = str((column.parameters or {}).get("scale"))
        return partial(wire.decimal, int(scale) if re.fullmatch(r"-?\d{1,4}", scale) else None)
    if field_type == "json" and column.items is None or (field_type == "set" and column.name == JSON):  # noqa: RUF021
        return wire.embedded  # MariaDB's JSON columns have no logical type.
    if field_type == "set" and column.name == ENUM_SET:
        return lambda raw: raw.split(",") if raw and type(raw) is str else raw
    if column.items is not None and (each := by_schema(column.items)):
        return lambda raw: [item if item is None else each(item) for item in raw] if type(raw) is list else raw
    return LOGICAL.get(column.name or "")


def by_field(form: Form) -> Convert | None:
    """With no schema: the conversion that the field's type leaves no doubt about, or one that asks for the rest."""
    if form.stored.values:
        return None
    if form.type in ("decimal", "integer"):
        return partial(_number, form.stored.scale)
    return {"json": wire.embedded, "date": _date, "datetime": _datetime}.get(form.type)


def _number(scale: int | None, raw: Any) -> Any:
    if type(raw) is str:
        if len(raw) % 4 or not raw or _DECIMAL_TEXT.fullmatch(raw):
            return raw  # It cannot be base64.
        if scale is None:
            raise BadValue("the message has no schema, so give the column's `scale`, or `wire: plain` if it is text")
        if scale == 0 and raw.isdigit():
            raise BadValue("the message has no schema, so say how the number travels: `wire: base64` or `wire: plain`")
    return wire.decimal(scale, raw)


def _date(raw: Any) -> Any:
    return wire.moment("days", "", raw) if type(raw) is int and abs(raw) < _MAX_DAYS else _datetime(raw)


def _datetime(raw: Any) -> Any:
    if type(raw) is int:
        raise BadValue("the message has no schema, so give the column's unit, such as `wire: microseconds`")
    return raw
