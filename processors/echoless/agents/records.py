"""The records that a batch touches: read in one go, and each written once."""

from collections.abc import Iterable

from echoless.agents.state import State
from echoless.codec import decoder, dumps
from echoless.core.record import Record
from echoless.core.write import shed

RECORD = b"R"
MAX_ROW_BYTES = 8 * 1024 * 1024

decode_record = decoder(Record).decode


def row_key(record: str) -> bytes:
    return RECORD + record.encode()


class Records:
    def __init__(self, state: State) -> None:
        self.state = state
        self.loaded: dict[str, Record | None] = {}
        self.dirty: set[str] = set()

    def load(self, names: Iterable[str]) -> None:
        wanted = [name for name in dict.fromkeys(names) if name not in self.loaded]
        rows = self.state.get_many([RECORD + name.encode() for name in wanted])
        for name, row in zip(wanted, rows, strict=True):
            self.loaded[name] = None if row is None else decode_record(row)

    def flush(self) -> None:
        for name in self.dirty:
            self.save(name)
        self.loaded, self.dirty = {}, set()

    def save(self, name: str) -> None:
        record = self.loaded[name]
        row = None if record is None else dumps(record)
        while row and len(row) > MAX_ROW_BYTES and record and any(s.pending[1:] for s in record.sides.values()):
            for side in record.sides.values():
                shed(side, len(side.pending) // 2)
            row = dumps(record)
        self.state.put(RECORD + name.encode(), row)
