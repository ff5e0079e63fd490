"""An export's own IDs, on their way into a reconcile."""

from io import BytesIO

import pytest

from echoless.agents.link import Linker
from echoless.errors import UsageError
from echoless.operate.cells import Spelling
from echoless.operate.exports import Export
from echoless.operate.links import translated
from tests.linking.desk import Linked, topology


def rows(desk, text):
    plan = desk.guard.plan
    thing = plan.entities["thing"]
    export = Export(thing, thing.ends["erp"], "erp.csv", BytesIO(text.encode()), Spelling(None, None, None))
    return [(row.key, row.data) for row in translated(export, Linker(plan, desk.guard.states[plan.topics.links]))]


def test_keys_and_references_become_our_keys():
    desk = Linked(topology(fields={"boss": {"type": "text", "refers_to": "thing"}}))
    desk.pair("1", "2", {"name": "Ada"})
    desk.pair("2", "1", {"name": "Ida"})
    assert rows(desk, "key,boss\n2,1\n") == [("crm:1", {"boss": "crm:2"})]
    with pytest.raises(UsageError, match="thing 9 is not linked"):
        rows(desk, "key,boss\n2,9\n")


def test_the_old_id_of_a_record_that_was_made_again_is_refused():
    desk = Linked(topology())
    desk.pair("1", "700", {"name": "Ada"})
    [delete] = desk.crm("1", op="delete")
    desk.receipt(delete)
    desk.erp("700", op="delete")
    desk.pair("1", "701", {"name": "Ada"})
    assert rows(desk, "key,name\n701,Ada\n") == [("crm:1", {"name": "Ada"})]
    with pytest.raises(UsageError, match="700 was deleted and is now 701"):
        rows(desk, "key,name\n700,Old\n")
