"""Which source messages a replay takes, and reading them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from confluent_kafka.admin import OffsetSpec

from echoless.core.inputs import Source
from echoless.engine.cluster import Place
from echoless.engine.tail import Tail
from echoless.errors import EcholessError, UsageError
from echoless.formats.base import Message
from echoless.operate.scopes import require
from echoless.operate.stops import Hold
from echoless.operate.sync import Sync


class Expired(EcholessError):
    """Retention has removed what a replay needs. Nothing has changed."""


@dataclass(frozen=True, slots=True)
class OffsetRange:
    """Both ends count. With no `last`, it goes as far as the workers have read."""

    topic: str
    partition: int
    first: int
    last: int | None = None


@dataclass(slots=True)
class Spans:
    """Ranges of offsets, and single ones, none of them beyond what the workers have read."""

    read: dict[Place, int]
    kept_from: dict[Place, int]
    ranges: dict[Place, list[range]] = field(default_factory=dict)
    singles: dict[Place, set[int]] = field(default_factory=dict)
    missing: dict[Place, str] = field(default_factory=dict)
    """Where retention has removed some of them, in words."""

    def add(self, place: Place, start: int, stop: int | None = None) -> None:
        stop = self.read[place] if stop is None else min(stop, self.read[place])
        if start < min(stop, self.kept_from[place]):
            self.lose(place, f"no longer has offset {start}")
        if wanted := range(max(start, self.kept_from[place]), stop):
            self.ranges.setdefault(place, []).append(wanted)

    def add_one(self, place: Place, offset: int) -> None:
        if offset < self.kept_from[place]:
            self.lose(place, f"no longer has offset {offset}")
        elif offset < self.read[place]:
            self.singles.setdefault(place, set()).add(offset)

    def lose(self, place: Place, what: str) -> None:
        self.missing.setdefault(place, f"{place[0]} [{place[1]}] {what}: it now begins at {self.kept_from[place]}")

    def add_range(self, wanted: OffsetRange) -> None:
        require("source topic", wanted.topic, tuple(dict.fromkeys(topic for topic, _ in self.read)))
        place = wanted.topic, wanted.partition
        if place not in self.read:
            raise UsageError(f"{wanted.topic} has no partition {wanted.partition}")
        if wanted.last is not None and wanted.last < wanted.first:
            raise UsageError(f"the range {wanted.first}-{wanted.last} ends before it begins")
        self.add(place, wanted.first, None if wanted.last is None else wanted.last + 1)

    def add_period(self, sync: Sync, since: float, until: float | None) -> None:
        places = sync.places(*sync.plan.sources)
        stops = {} if until is None else offsets_at(sync, places, until)
        for place, start in offsets_at(sync, places, since).items():
            if 0 < start <= self.kept_from[place]:
                self.lose(place, "has nothing from before that time, so later events may be gone too")
            self.add(place, start, stops.get(place))

    def add_stop(self, sync: Sync, hold: Hold) -> None:
        """A breaker's stop names no offsets. Then its time stands in, with the first events that it held."""
        places = sync.places(*hold.scope.topics(sync.plan))
        since = min([case["opened_at"] for case in hold.cases] + ([hold.stop.since] if hold.stop else []))
        starts = offsets_at(sync, places, since)
        named = [source.coordinates() for source in hold.stop.offsets] if hold.stop else []
        for at in named + [at for case in hold.cases for at in case.get("offsets", ())]:
            if (place := (at["topic"], at["partition"])) in starts:
                starts[place] = min(starts[place], at["offset"])
        for place, start in starts.items():
            self.add(place, start)

    def in_range(self, place: Place, offset: int) -> bool:
        return any(offset in wanted for wanted in self.ranges.get(place, ()))

    def has(self, place: Place, offset: int) -> bool:
        return offset in self.singles.get(place, ()) or self.in_range(place, offset)

    def bounds(self) -> dict[Place, range]:
        """What must be read in each place, to come past all that is wanted."""
        offsets = {place: [min(singles), max(singles)] for place, singles in self.singles.items()}
        for place, ranges in self.ranges.items():
            offsets.setdefault(place, []).extend(end for wanted in ranges for end in (wanted[0], wanted[-1]))
        return {place: range(min(ends), max(ends) + 1) for place, ends in offsets.items()}

    def size(self) -> int:
        """At most this many messages."""
        wanted = {place: sum(map(len, ranges)) for place, ranges in self.ranges.items()}
        return sum(
            min(wanted.get(place, 0) + len(self.singles.get(place, ())), len(bound))
            for place, bound in self.bounds().items()
        )


def offsets_at(sync: Sync, places: list[Place], moment: float) -> dict[Place, int]:
    """The first offset at or after that time; the end, where there is none."""
    ends = sync.cluster.ends(places)
    found = sync.cluster.offsets(places, OffsetSpec.for_timestamp(max(int(moment * 1000), 0)))
    return {place: offset if offset >= 0 else ends[place] for place, offset in found.items()}


def read(sync: Sync, spans: Spans) -> Iterator[list[Message]]:
    """The wanted messages in batches, each partition's in order."""
    left = spans.bounds()
    if not left:
        return
    with Tail(sync.cluster, {place: bound.start for place, bound in left.items()}) as tail:
        while left.keys() & tail.behind:
            batch = []
            for raw in tail.poll(0.1):
                place, offset = (raw.topic(), raw.partition()), raw.offset()
                if spans.has(place, offset):
                    source = Source(*place, offset, raw.timestamp()[1] / 1000)
                    batch.append(Message(source, raw.key(), raw.value(), raw.headers()))
                if place in left and offset >= left[place][-1]:
                    del left[place]
            if batch:
                yield batch
