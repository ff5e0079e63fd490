"""Events that arrive out of order, and records that come and go."""

import pytest

from tests.scenarios.transcript import DELETE, entity

BOTH_DELETE = {"delete_by": ["crm", "erp"]}


def late(sync, newer=9, older=8):
    sync.change("crm", version=newer, data={"town": "York"}).gives("passed", erp={"town": "York"})
    return sync.change("crm", version=older, data={"town": "Hull"})


@pytest.mark.parametrize(
    ("newer", "older"), [(10, 9), ([2, 1], [1, 30]), ("2027-01-02T09:00:00Z", "2027-01-02T10:00:00+02:00")]
)
@entity(town="text")
def test_s6_an_old_event_is_ignored(sync, newer, older):
    late(sync, newer, older).gives("stale")
    sync.save("erp", town="York").gives("echo")


@entity({"stale": "review"}, town="text")
def test_s6_an_old_event_goes_to_review(sync):
    sync.start(town="Leeds")
    assert late(sync).gives("stale", dead="stale").letter["open"]
    sync.save("erp", town="York").gives("echo")


@entity({"stale": "reconcile"}, town="text")
def test_s6_an_old_event_under_reconcile_overwrites_nothing(sync):
    sync.start(town="Leeds")
    late(sync).gives("stale")
    sync.save("erp", town="York").gives("echo")


@entity(town="text", name="text")
def test_s6_an_old_event_still_brings_the_fields_that_no_newer_one_did(sync):
    sync.start(town="Leeds", name="Ada")
    sync.change("crm", version=9, data={"town": "York"}).gives("passed", erp={"town": "York"})
    sync.change("crm", version=8, data={"town": "Hull", "name": "Ida"}).gives("passed", erp={"name": "Ida"})


@entity(width="integer", height="integer")
def test_a_whole_row_speaks_only_for_the_fields_it_changed(sync):
    sync.start(width=1, height=1)
    second = sync.change("erp", version=21, data={"width": 5, "height": 7}, changed=["height"])
    second.gives("passed", crm={"height": 7})
    first = sync.change("erp", version=20, data={"width": 5, "height": 1}, changed=["width"])
    first.gives("passed", crm={"width": 5})


@entity(BOTH_DELETE, name="text", town="text")
def test_only_a_newer_create_brings_a_deleted_record_back(sync):
    sync.start(name="Ada", town="York")
    step = sync.delete("erp", version=30).gives("passed", crm=DELETE)
    assert step.writes["crm"]["expected"] == {"name": "Ada", "town": "York"}
    sync.delete("crm").gives("echo")
    sync.change("erp", version=29, data={"name": "Ida"}).gives("stale")
    again = {"name": "Ada", "town": "York"}
    assert sync.change("erp", version=31, data=again).gives("passed", crm=again).writes["crm"]["creates"]
    sync.save("crm", **again).gives("echo")


@entity(BOTH_DELETE, name="text")
def test_a_delete_that_outruns_its_create_is_remembered(sync):
    sync.delete("crm", version=2).gives("passed", erp=DELETE)
    sync.change("crm", version=1, data={"name": "Ada"}).gives("stale")


@entity(name="text")
def test_by_default_a_delete_waits_for_a_person(sync):
    sync.start(name="Ada")
    assert sync.delete("crm").gives("rejected", dead="not_owner").letter["open"]


@entity({"create_by": ["crm"]}, name="text")
def test_a_refused_create_is_neither_passed_nor_undone(sync):
    assert sync.save("erp", name="Ada").gives("held", dead="not_owner").letter["open"]


@entity(BOTH_DELETE, name="text")
def test_a_delete_that_crosses_an_edit_is_a_conflict(sync):
    sync.start(name="Ada")
    sync.save("crm", name="Ida").gives("passed", erp={"name": "Ida"})
    assert sync.delete("erp").gives("held", dead="conflict").letter["open"]


@entity(BOTH_DELETE, name="text")
def test_an_edit_that_crosses_a_delete_is_a_conflict(sync):
    sync.start(name="Ada")
    sync.delete("erp").gives("passed", crm=DELETE)
    step = sync.save("crm", name="Ida").gives("held", dead="conflict")
    assert step.case(open=True).letter["fields"]["name"]["crm"] == "Ida"
