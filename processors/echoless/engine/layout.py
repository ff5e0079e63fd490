"""Pin, in the control topic, what must never change under a running sync."""

from echoless.agents.base import Output
from echoless.agents.control import LAYOUT, Layout
from echoless.codec import FORMAT
from echoless.engine.cluster import Cluster
from echoless.engine.commit import publish
from echoless.engine.tail import read_control
from echoless.errors import EcholessError
from echoless.topology import Plan


def pin(cluster: Cluster, plan: Plan) -> None:
    control = read_control(cluster, plan)
    if control.layout is not None and control.layout.partitions != plan.partitions:
        raise EcholessError(
            f"{plan.name} began with {control.layout.partitions} partitions, which decide where each record's state"
            f" is, so it cannot run with {plan.partitions}"
        )
    if control.layout is None:
        out: list[Output] = []
        control.put(LAYOUT, Layout(FORMAT, plan.partitions), out)
        publish(cluster, plan, [out])
