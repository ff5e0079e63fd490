"""Where it is not known what a system meant, nothing is deleted or dropped without a case."""

import pytest

from tests.changing.test_leftovers import ROW, synced, things
from tests.linking.desk import Linked, gist


@pytest.mark.parametrize("delete_by", [[], ["crm"]])
@pytest.mark.parametrize("more", [{}, {"before": ROW}])
def test_a_forbidden_delete_of_a_record_never_seen_goes_nowhere(delete_by, more):
    desk = Linked(things(delete_by=delete_by))
    assert (desk.erp("1", op="delete", **more), desk.reasons()) == ([], ["not_owner"])


def test_deleting_a_record_whose_create_was_refused_deletes_no_other():
    desk = Linked(things(create_by=["crm"]))
    assert desk.erp("1", ROW) == desk.erp("1", op="delete") == []


@pytest.mark.parametrize(("happened", "reasons"), [(1010, ["version_regressed"]), (1000, []), (990, [])])
def test_a_row_that_is_made_again_with_an_old_version_is_a_case(happened, reasons):
    desk = Linked(things(delete_by=["crm"]))
    desk.erp("1", *[write["data"] for write in desk.crm("1", ROW, version=5, occurred_at=900)])
    desk.crm("1", op="delete", version=6, occurred_at=1000)
    desk.erp("1", op="delete")
    assert (desk.crm("1", {"name": "Ida"}, version=1, occurred_at=happened), desk.reasons()) == ([], reasons)


def test_an_erase_does_not_take_an_edit_that_waits_for_its_group():
    file = things({field: {"type": "text", "group": "both"} for field in ROW})
    file["systems"]["crm"]["group_wait"] = "30s"
    desk = synced(file)
    assert (desk.crm("1", {"name": "Anon"}), desk.erase("thing/1")) == ([], "rejected")
    assert gist(desk.wait(60)) == [("erp", "1", {"name": "Anon"})]


@pytest.mark.parametrize(("status", "writes"), [("rejected", 1), ("applied", 0), ("unknown", 0)])
def test_an_erased_request_can_be_corrected_only_if_it_was_refused(status, writes):
    desk = Linked(things(kind="action", create_by=["crm"]))
    desk.receipt(*desk.crm("1", ROW), status)
    assert desk.erase("thing/1") == "passed"
    assert len(desk.crm("1", ROW | {"city": "Bath"})) == writes
