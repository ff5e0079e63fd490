"""Erase a record's stored values: from its state, through the core, and from the cases topic."""

from echoless.agents.base import Output
from echoless.core.inputs import Erase
from echoless.engine.commit import publish
from echoless.errors import EcholessError
from echoless.operate.sync import Sync


def erase(sync: Sync, record: str, by: str, why: str) -> int:
    """Returns the number of cases removed. Raises EcholessError, having erased nothing, if the core refuses."""
    partition, command = sync.address(Erase(record=record, by=by, why=why))
    [decision] = sync.run([(partition, command)])
    if decision["outcome"] == "rejected":
        raise EcholessError(f"{record}: {decision.get('why')}")
    # The state has forgotten closed cases, and their last messages still show values.
    closed = [case for case in sync.cases(partition, closed=True) if case["record"] == record and not case["open"]]
    out: list[Output] = [(sync.plan.topics.cases, partition, case["case_id"].encode(), None, None) for case in closed]
    if out:
        publish(sync.cluster, sync.plan, [out])
    elif decision["entity"] is None:
        raise EcholessError(f"nothing is stored for {record}")
    return len(closed)
