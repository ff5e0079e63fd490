"""The linker sends the same for each record, wherever its commits end."""

import random
from collections import defaultdict
from math import inf

import pytest

from echoless.agents import inbox
from echoless.agents.link import Linker
from echoless.agents.state import MemoryStore, State
from echoless.core.inputs import Tick
from tests.chaos.test_room import commits
from tests.linking.desk import Linked, topology


def recorded(chance):
    """A topology, and what its linker was given in a busy hour."""
    desk, messages = Linked(topology(fields={"boss": {"type": "text", "refers_to": "thing"}}, match="email")), []
    linker = desk.guard._agents["t.links"]
    linker.handle = lambda given, *more: messages.extend(given) or Linker.handle(linker, given, *more)
    answered = 0
    for number in range(40):
        luck, writes = chance.random(), desk.on(".writes")
        if luck < 0.5:
            maybe = {"boss": str(chance.randrange(6)), "email": f"{chance.randrange(5)}@example.com"}
            data = {"name": f"n{number}"} | {field: value for field, value in maybe.items() if chance.random() < 0.3}
            desk.change(str(chance.randrange(6)), data, chance.choice(["crm", "erp"]))
        elif luck > 0.96:
            desk.wait(1000)
        elif answered < len(writes):
            write, answered = writes[answered], answered + 1
            desk.receipt(write, "unknown" if luck > 0.91 else "applied", assigned_key=write["key"] or f"n{number}")
    return desk.guard.plan, messages


def sent(plan, messages, room):
    linker, found = Linker(plan, state := State(MemoryStore())), defaultdict(list)
    for out in commits(messages, state, room, lambda: 5, lambda _: linker):
        for topic, _, key, value, _ in out:
            if key:
                found[topic, key].append(value)
            for event in () if key else inbox.unpack(value).inputs:
                if not isinstance(event, Tick):
                    found[inbox.route_of(event)].append(event)
    return found


@pytest.mark.parametrize("seed", range(20))
def test_little_room_changes_nothing(seed):
    chance = random.Random(seed)
    plan, messages = recorded(chance)
    assert sent(plan, messages, lambda: chance.choice([1, 500, 3000])) == sent(plan, messages, lambda: inf) != {}
