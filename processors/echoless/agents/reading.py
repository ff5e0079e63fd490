"""A batch from the inbox, which may take several commits to decide."""

from echoless.agents import inbox
from echoless.agents.state import State
from echoless.codec import dumps, loads
from echoless.core.inputs import Input
from echoless.formats.base import Message

DECIDED = b"D"
"""For each message at or after the partition's offset: which of its inputs have been decided already."""


class Reading:
    def __init__(self, state: State, messages: list[Message]) -> None:
        self.state, self.messages = state, [message for message in messages if message.value]
        self.packs = [inbox.read(message) for message in self.messages]
        # With the time, since a topic that is made again has the same offsets.
        self.keys = [DECIDED + dumps((m.source.offset, p.at)) for m, p in zip(self.messages, self.packs, strict=True)]
        self.rows = state.get_many(self.keys)
        self.inputs: list[tuple[float, Input]] = []
        """Those still to decide, each with its time."""
        for pack, row in zip(self.packs, self.rows, strict=True):
            decided = set(loads(row)) if row else ()
            self.inputs += [(pack.at, event) for place, event in enumerate(pack.inputs) if place not in decided]

    def leave(self, left: list[Input]) -> list[Message]:
        """Note that all but these are decided. Returns the messages from the first that holds one."""
        undecided = set(map(id, left))
        rest: list[Message] = []
        for message, pack, key, row in zip(self.messages, self.packs, self.keys, self.rows, strict=True):
            kept = None
            if left and (rest or not undecided.isdisjoint(map(id, pack.inputs))):
                rest.append(message)
                decided = [place for place, event in enumerate(pack.inputs) if id(event) not in undecided]
                kept = dumps(decided) if decided else None
            if kept != row:
                self.state.put(key, kept)
        return rest
