"""The records that a batch touches: read in one go, and each written once."""

from collections.abc import Iterable

from echoless.agents.state import State
from echoless.codec import UNREADABLE, decoder, dumps
from echoless.core.record import Record
from echoless.core.write import shed

RECORD = b"R"
MAX_ROW_BYTES = 8 * 1024 * 1024
FULL_ROW_BYTES = 16 * 1024 * 1024
"""A record this large takes no more events, so that its row always fits in a changelog message."""

decode_record = decoder(Record).decode


def row_key(record: str) -> bytes:
    return RECORD + record.encode()


class Records:
    def __init__(self, state: State) -> None:
        self.state = state
        self.loaded: dict[str, Record | None] = {}
        self.dirty: set[str] = set()
        self.closed: dict[str, str] = {}
        """Records that can take no event, each with the reason. Their rows are left as they are."""

    def load(self, names: Iterable[str]) -> None:
        wanted = [name for name in dict.fromkeys(names) if name not in self.loaded]
        rows = self.state.get_many([RECORD + name.encode() for name in wanted])
        for name, row in zip(wanted, rows, strict=True):
            try:
                self.loaded[name] = None if row is None else decode_record(row)
            except UNREADABLE:
                self.loaded[name], self.closed[name] = None, "the record's stored state cannot be read"
            if row is not None and len(row) > FULL_ROW_BYTES:
                self.closed[name] = f"the record holds more than {FULL_ROW_BYTES} bytes"

    def flush(self) -> None:
        for name in self.dirty:
            self.save(name)
        self.loaded, self.dirty, self.closed = {}, set(), {}

    def save(self, name: str) -> None:
        record = self.loaded[name]
        row = None if record is None else dumps(record)
        while row and len(row) > MAX_ROW_BYTES and record and any(s.pending[1:] for s in record.sides.values()):
            for side in record.sides.values():
                shed(side, len(side.pending) // 2)
            row = dumps(record)
        self.state.put(RECORD + name.encode(), row)
