"""What the plan knows of linking, for systems that do not share a record's ID."""

from dataclasses import replace

from echoless.topology.forms import build_form
from echoless.topology.model import FieldSettings, Stored
from echoless.topology.paths import Paths
from echoless.topology.plan import End, Plan

REFERENCE = "$reference"
"""Our key, as a system keeps it: one more field for decoders and targets, which the core never sees."""


def with_reference(end: End) -> End:
    """The end as decoders and targets see it."""
    if not end.own_ids or end.settings.reference is None:
        return end
    form = build_form(REFERENCE, FieldSettings(type="text"), Stored(path=end.settings.reference))
    forms = end.forms | {REFERENCE: form}
    return replace(end, forms=forms, paths=Paths(forms))


def outer_ends(plan: Plan) -> dict[tuple[str, str], End]:
    """Every end, with its reference, by entity and system."""
    return {(e.entity, e.system): with_reference(e) for entity in plan.entities.values() for e in entity.ends.values()}
