"""Pin, in the control topic, what must never change under a running sync."""

from echoless.agents.base import Output
from echoless.agents.control import LAYOUT, Layout
from echoless.codec import FORMAT, dumps
from echoless.engine.cluster import Cluster
from echoless.engine.commit import publish
from echoless.engine.tail import read_control
from echoless.errors import EcholessError
from echoless.topology import Plan
from echoless.topology.meaning import meaning_of, refusals


def stored(cluster: Cluster, plan: Plan) -> Layout | None:
    """None if this topology has never run here."""
    return read_control(cluster, plan).layout if plan.topics.control in cluster.topics() else None


def faults(layout: Layout, plan: Plan, group: str | None = None) -> list[str]:
    """Why this topology, run in this consumer group, cannot take over the state that is there."""
    found = refusals(layout.meaning, meaning_of(plan))
    if layout.partitions != plan.partitions:
        found.append(
            f"{plan.name} began with {layout.partitions} partitions, which decide where each record's state is, so it"
            f" cannot run with {plan.partitions}. Put it back, or start afresh under another topology name"
        )
    if group and layout.group and group != layout.group:
        found.append(
            f"{plan.name} runs in the consumer group {layout.group}, which holds its offsets and fences its workers, so"
            f" it cannot run in {group}. Mount it on a Faust app with that ID, or start afresh under another name"
        )
    return found


def check(cluster: Cluster, plan: Plan, group: str | None = None) -> Layout | None:
    layout = stored(cluster, plan)
    if layout is not None and (found := faults(layout, plan, group)):
        raise EcholessError("\n".join(found))
    return layout


def pin(cluster: Cluster, plan: Plan, group: str | None = None, known: Layout | None = None) -> None:
    """Raises if the change is not safe. `known` is what `check` has just returned, if it was called."""
    known = known or check(cluster, plan, group) or Layout(FORMAT, plan.partitions)
    # What has left the topology stays pinned: its values are still in the rows, and it may come back.
    layout = Layout(FORMAT, plan.partitions, group or known.group, known.meaning | meaning_of(plan))
    if layout != known:
        out: list[Output] = [(plan.topics.control, 0, LAYOUT, dumps(layout), None)]
        publish(cluster, plan, [out])
