"""Erase a record's stored values: from its state, through the core, and from the cases topic."""

from contextlib import nullcontext

from echoless.agents.base import Output
from echoless.agents.link_erase import lines_of
from echoless.core.inputs import Erase, parts_of
from echoless.engine.commit import publish
from echoless.errors import EcholessError
from echoless.operate.links import private_linker
from echoless.operate.sync import Sync


def erase(sync: Sync, record: str, by: str, why: str) -> int:
    """Returns the number of cases removed. Raises EcholessError, having erased nothing, if the core refuses."""
    partition, command = sync.address(Erase(record=record, by=by, why=why))
    entity = sync.plan.entities.get(parts_of(record)[0])
    with private_linker(sync) if entity and entity.linked else nullcontext() as linker:
        is_parked = linker is not None and bool(lines_of(linker.inbound, record))
    [decision] = (made for made in sync.run([(partition, command)]) if made["op"] == "erase")
    if decision["outcome"] == "rejected":
        raise EcholessError(f"{record}: {decision.get('why')}")
    # The state has forgotten closed cases, and their last messages still show values.
    closed = [case for case in sync.cases(partition, closed=True) if case["record"] == record and not case["open"]]
    out: list[Output] = [(sync.plan.topics.cases, partition, case["case_id"].encode(), None, None) for case in closed]
    if out:
        publish(sync.cluster, sync.plan, [out])
    elif decision["entity"] is None and not is_parked:
        raise EcholessError(f"nothing is stored for {record}")
    return len(closed)
