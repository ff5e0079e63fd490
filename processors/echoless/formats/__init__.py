"""Thin decoders from what systems really send into the one change type."""

from collections.abc import Callable, Sequence

from echoless.formats import native
from echoless.formats.base import Decoder
from echoless.topology import End, Plan

FORMATS: dict[str, Callable[[Sequence[End]], Decoder]] = {"echoless": native.changes}


def decoder_for(plan: Plan, topic: str) -> Decoder:
    if topic == plan.topics.receipts:
        return native.receipts(plan)
    ends = plan.sources[topic]
    return FORMATS[ends[0].format](ends)
