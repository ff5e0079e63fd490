"""How far the workers are behind."""

from echoless.engine.cluster import Place
from echoless.engine.tail import Tail
from echoless.operate.sync import Progress, Sync, unwatched

LOOK_BACK = 10


def last_offsets(sync: Sync, committed: dict[Place, int]) -> dict[Place, int]:
    """Where the workers will stand once they have read all there is now.

    That is not a partition's end: transaction markers and aborted messages take up offsets that nobody commits.
    """
    ends, last = sync.cluster.ends(committed), dict(committed)
    starts = {place: max(at, ends[place] - LOOK_BACK) for place, at in committed.items() if at < ends[place]}
    while starts:
        with Tail(sync.cluster, starts) as tail:
            for message in tail:
                last[message.topic(), message.partition()] = message.offset() + 1
        starts = {
            place: max(committed[place], start - 10 * (ends[place] - start))
            for place, start in starts.items()
            if last[place] == committed[place] < start
        }
    return last


def lag(sync: Sync) -> dict[str, int]:
    """The offsets that are still to be read, by topic. One inbox offset may hold many events."""
    topics = [*sync.plan.sources, sync.plan.topics.receipts, sync.plan.topics.inbox]
    topics += [sync.plan.topics.links] if sync.plan.has_links else []
    committed, behind = sync.committed(sync.places(*topics)), dict.fromkeys(topics, 0)
    starts = sync.cluster.starts(committed)
    for place, last in last_offsets(sync, committed).items():
        behind[place[0]] += max(last - max(committed[place], starts[place]), 0)
    return behind


def catch_up(sync: Sync, progress: Progress = unwatched) -> dict[Place, int]:
    """Wait until all that the systems have said so far is decided. Returns how far the sources were then read."""
    sources = sync.places(*sync.plan.sources, sync.plan.topics.receipts)
    sync.wait(last_offsets(sync, sync.committed(sources)), progress)
    read = sync.committed(sources)
    drain(sync, progress)
    return read


def drain(sync: Sync, progress: Progress = unwatched) -> None:
    """Wait until all that is in the inbox now, or with the linker on its way there, is decided."""
    for topic in [sync.plan.topics.links] * sync.plan.has_links + [sync.plan.topics.inbox]:
        sync.wait(last_offsets(sync, sync.committed(sync.places(topic))), progress)
