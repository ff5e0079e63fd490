"""The topology: which systems share which records, and who may change what."""

from echoless.topology.forms import Form, split_path
from echoless.topology.loader import load
from echoless.topology.mistakes import Mistake, TopologyError
from echoless.topology.plan import End, Entity, Field, Plan, Policy, Rules, Topics
from echoless.topology.values import BadValue

__all__ = [
    "BadValue",
    "End",
    "Entity",
    "Field",
    "Form",
    "Mistake",
    "Plan",
    "Policy",
    "Rules",
    "Topics",
    "TopologyError",
    "load",
    "split_path",
]
