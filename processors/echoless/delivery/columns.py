"""Between JSON values and a database's columns. Nothing passes through a binary float that was not one already."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects import mysql

from echoless.codec import UNREADABLE, dumps, loads
from echoless.topology import BadValue, Form, times, values


@dataclass(frozen=True, slots=True)
class Column:
    """Values go to the driver as they are made here, since SQLAlchemy's own types round decimals and JSON numbers."""

    name: str
    type: types.TypeEngine[Any]
    in_sqlite: bool
    field_type: str | None = None
    form: Form | None = None

    @property
    def holds_json(self) -> bool:
        is_structure = self.field_type in ("json", "set") and not isinstance(self.type, types.ARRAY | mysql.SET)
        return is_structure or isinstance(self.type, types.JSON)

    def to_sql(self, raw: Any) -> Any:
        """Raises BadValue."""
        kind = self.type
        if raw is None or (values.is_blank(raw) and not isinstance(kind, types.String)):
            return None
        if self.holds_json:
            return dumps(raw).decode()
        if isinstance(raw, list):
            return ",".join(map(values.code, raw)) if isinstance(kind, mysql.SET) else raw
        if isinstance(kind, types.Boolean):
            return values.boolean(raw)
        if isinstance(kind, types.Integer | mysql.BIT):
            try:
                return values.integer(raw)
            except BadValue:
                if self.field_type != "boolean":
                    raise
                return int(values.boolean(raw))
        if isinstance(kind, types.Numeric | types.Float):
            number = Decimal(values.number(raw))
            return format(number, "f") if self.in_sqlite else number
        if isinstance(kind, types.Date | types.DateTime) and not (self.form and self.form.key(raw) is None):
            return self._moment(raw)
        return raw if isinstance(raw, str) else format(raw, "f") if isinstance(raw, Decimal) else values.code(raw)

    def _moment(self, raw: Any) -> str:
        if isinstance(self.type, types.Date) or self.field_type == "date":
            return times.day(raw).isoformat()
        moment = datetime.fromisoformat(times.iso(self.form.read(raw) if self.form and self._is_instant else raw))
        if moment.tzinfo is not None:
            moment = moment.astimezone(UTC).replace(tzinfo=None)  # Every session is in UTC.
        return moment.isoformat(" ")

    @property
    def _is_instant(self) -> bool:
        return isinstance(self.type, mysql.TIMESTAMP) or bool(getattr(self.type, "timezone", False))

    def from_sql(self, value: Any) -> Any:
        if self.holds_json and isinstance(value, str) and value.strip():
            try:
                return loads(value)
            except UNREADABLE:
                return value
        if isinstance(self.type, mysql.SET) and isinstance(value, str):
            return value.split(",") if value else []
        if isinstance(self.type, mysql.BIT) and isinstance(value, bytes):
            return int.from_bytes(value)
        raw = plain(value)
        if self.field_type == "datetime" and isinstance(self.type, types.DateTime) and isinstance(raw, str):
            is_zoneless = not isinstance(value, datetime) or value.tzinfo is None
            # A time with no zone is in UTC, as we write it, unless the topology gives the system a zone.
            if is_zoneless and (self._is_instant or not self._fits(raw)) and self._fits(f"{raw}Z"):
                return f"{raw}Z"
        return raw

    def _fits(self, raw: Any) -> bool:
        assert self.form is not None
        try:
            self.form.key(raw)
        except BadValue:
            return False
        return True


def plain(value: Any) -> Any:
    """A driver's value as JSON."""
    if isinstance(value, float):
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        return value if value.is_finite() else str(value)
    if isinstance(value, timedelta) and timedelta(0) <= value < timedelta(days=1):
        value = (datetime.min + value).time()  # MySQL's TIME.
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, str | int) else str(value)
