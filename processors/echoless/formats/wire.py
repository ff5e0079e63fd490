"""Values that travel in a spelling of their own: counts since 1970, decimals as bytes, and JSON inside text."""

from base64 import b64decode
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from echoless.core.inputs import Values
from echoless.formats.base import BadEvent, parse
from echoless.topology import BadValue, End

Convert = Callable[[Any], Any]
"""Takes a value that is not null. One in another spelling is returned as it is, for the core to judge."""

NANOSECONDS = {"days": 86_400 * 10**9, "seconds": 10**9, "milliseconds": 10**6, "microseconds": 1000, "nanoseconds": 1}
MAX_DECIMAL_TEXT = 1200
MAX_SCALE = 1000
_EPOCH = datetime(1970, 1, 1)
_INFINITE = {9223372036825200000: "infinity", -9223372036832400000: "-infinity"}


def moment(unit: str, suffix: str, raw: Any) -> Any:
    """A count since 1970 in ISO 8601. `suffix` is Z, or empty for a wall time."""
    if type(raw) is str and len(raw) < 22 and raw.isascii() and raw.removeprefix("-").isdigit():
        raw = int(raw)
    if type(raw) is not int:
        return raw
    if raw in _INFINITE:
        return _INFINITE[raw]
    seconds, fraction = divmod(raw * NANOSECONDS[unit], 10**9)
    try:
        spelled = (_EPOCH + timedelta(0, seconds)).isoformat()
    except OverflowError:
        raise BadValue(f"expected {unit} since 1970 that fall within the years 1 to 9999") from None
    return spelled[:10] if unit == "days" else spelled + _fraction(fraction) + suffix


def day(unit: str, raw: Any) -> Any:
    spelled = moment(unit, "", raw)
    return spelled if spelled is raw else spelled.partition("T")[0]


def clock(unit: str, raw: Any) -> Any:
    """A count since midnight. MySQL's may be negative, or longer than a day."""
    if type(raw) is not int:
        return raw
    seconds, fraction = divmod(abs(raw) * NANOSECONDS[unit], 10**9)
    return f"{'-' * (raw < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_fraction(fraction)}"


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".removesuffix("000").removesuffix("000") if nanoseconds else ""


def decimal(scale: Any, raw: Any) -> Any:
    """Kafka Connect's decimal: base64 of the unscaled number, in big-endian two's complement."""
    if type(raw) is dict and raw.keys() == {"scale", "value"}:
        scale, raw = raw["scale"], raw["value"]
    if type(raw) is not str:
        return raw
    try:
        if not 0 < len(raw) <= MAX_DECIMAL_TEXT or type(scale) is not int or abs(scale) > MAX_SCALE:
            raise ValueError
        unscaled = int.from_bytes(b64decode(raw, validate=True), signed=True)
    except ValueError:
        raise BadValue("expected a decimal in base64, with its scale") from None
    return Decimal(f"{unscaled}E-{scale}") if scale > 0 else unscaled * 10**-scale


def embedded(raw: Any) -> Any:
    try:
        return parse(raw.encode())[0] if type(raw) is str and raw else raw
    except BadEvent:
        raise BadValue("expected text that holds JSON") from None


def declared(end: End, suffix: str = "Z") -> dict[str, Convert]:
    """The conversions that the topology asks for with `wire`, by field."""
    found: dict[str, Convert] = {}
    for name, form in end.forms.items():
        match form.stored.wire:
            case "base64":
                found[name] = partial(decimal, form.stored.scale or 0)
            case "json":
                found[name] = embedded
            case "plain":
                found[name] = lambda raw: raw
            case str(unit):
                found[name] = partial(day, unit) if form.type == "date" else partial(moment, unit, suffix)
    return found


def convert(values: Values, conversions: dict[str, Convert]) -> Values:
    """Respell `values` in place."""
    for name, conversion in conversions.items():
        if (raw := values.get(name)) is not None:
            try:
                values[name] = conversion(raw)
            except BadValue as error:
                raise BadValue(f"{name}: {error}") from None
    return values
