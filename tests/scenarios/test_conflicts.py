"""Who wins when edits compete, and who may edit at all."""

import pytest

from tests.scenarios.transcript import entity

ADDRESS = {"type": "text", "group": "address"}


def cross(sync, field, crm, erp):
    """erp edits a field before crm's edit has reached it."""
    sync.save("crm", **{field: crm}).gives("passed", erp={field: crm})
    return sync.save("erp", **{field: erp})


@entity(terms="integer", name="text")
def test_s5_review_holds_the_field_and_only_that_field(sync):
    sync.start(terms=14, name="Ada")
    first = cross(sync, "terms", 30, 60).gives("held", dead="conflict").case(open=True, terms={"crm": 30, "erp": 60})
    sync.save("erp", name="Ida").gives("passed", crm={"name": "Ida"})
    again = sync.save("crm", terms=45).gives("held", dead="conflict").case(open=True, terms={"crm": 45, "erp": 60})
    assert again.letter["case_id"] == first.letter["case_id"]


@entity(terms="integer")
def test_s5_a_hold_ends_when_the_systems_agree(sync):
    sync.start(terms=14)
    cross(sync, "terms", 30, 60).gives("held", dead="conflict")
    sync.save("erp", terms=30).gives("echo")
    sync.save("erp", terms=90).gives("passed", crm={"terms": 90})


@entity(terms={"type": "integer", "conflict": {"prefer": ["erp", "crm"]}})
def test_s5_prefer_repairs_the_winner_that_our_write_will_overwrite(sync):
    sync.start(terms=14)
    step = cross(sync, "terms", 30, 60).gives("passed", dead="conflict", crm={"terms": 60}, erp={"terms": 60})
    step.case(open=False, terms={"crm": 30, "erp": 60})
    sync.save("erp", terms=30).gives("echo")
    sync.save("crm", terms=60).gives("echo")
    sync.save("erp", terms=60).gives("echo")


@pytest.mark.parametrize("field", ["ranked", "first"])
@entity(
    ranked={"type": "integer", "conflict": {"prefer": ["crm", "erp"]}},
    first={"type": "integer", "conflict": "keep_first"},
)
def test_s5_a_losing_edit_is_recorded(sync, field):
    sync.start(**{field: 14})
    cross(sync, field, 30, 60).gives("rejected", dead="conflict").case(open=False, **{field: {"crm": 30, "erp": 60}})
    sync.save("erp", **{field: 30}).gives("echo")


@entity(terms="integer")
def test_the_same_edit_on_both_sides_is_no_conflict(sync):
    sync.start(terms=14)
    cross(sync, "terms", 30, 30).gives("echo")


@entity(email="email", terms="integer")
def test_edits_of_different_fields_cross_safely(sync):
    sync.start(email="a@example.com", terms=14)
    sync.save("erp", email="a@example.com", terms=30).gives("passed", crm={"terms": 30})
    sync.save("crm", email="b@example.com", terms=14).gives("passed", erp={"email": "b@example.com"})
    sync.save("crm", email="b@example.com", terms=30).gives("echo")
    sync.save("erp", email="b@example.com", terms=30).gives("echo")


@entity(street=ADDRESS, town=ADDRESS)
def test_s5_two_addresses_are_never_spliced(sync):
    sync.start(street="Mill Lane 1", town="Leeds")
    step = sync.save("crm", street="Mill Lane 1", town="York").gives("passed", erp={"town": "York"})
    assert step.writes["erp"]["expected"] == {"street": "Mill Lane 1", "town": "Leeds"}
    sync.save("erp", street="Quay 9", town="Leeds").gives("held", dead="conflict").case(
        open=True, street={"crm": "Mill Lane 1", "erp": "Quay 9"}, town={"crm": "York", "erp": "Leeds"}
    )


@entity({"conflict": {"prefer": ["erp", "crm"]}}, street=ADDRESS, town=ADDRESS)
def test_s5_the_preferred_address_wins_whole(sync):
    sync.start(street="Mill Lane 1", town="Leeds")
    sync.save("crm", town="York").gives("passed", erp={"town": "York"})
    whole = {"street": "Quay 9", "town": "Leeds"}
    sync.save("erp", street="Quay 9").gives("passed", dead="conflict", crm=whole, erp={"town": "Leeds"})


@entity({"among": ["crm", "erp", "shop"]}, terms={"type": "integer", "conflict": {"prefer": ["shop", "crm", "erp"]}})
def test_s5_rank_settles_three_crossing_edits(sync):
    sync.start(terms=0)
    sync.save("crm", terms=1).gives("passed", erp={"terms": 1}, shop={"terms": 1})
    sync.save("erp", terms=2).gives("rejected", dead="conflict")
    sync.save("shop", terms=3).gives("passed", dead="conflict", crm={"terms": 3}, erp={"terms": 3}, shop={"terms": 3})


@entity(limit={"type": "integer", "owner": "erp"}, name="text")
def test_a_non_owner_is_put_back_and_its_other_edits_pass(sync):
    sync.start(limit=500, name="Ada")
    step = sync.save("crm", limit=9000, name="Ida")
    step.gives("passed", dead="not_owner", crm={"limit": 500}, erp={"name": "Ida"})
    assert step.letter["fields"]["limit"]["crm"] == 9000
    assert step.writes["crm"]["expected"] == {"limit": 9000}
    sync.save("crm", limit=500).gives("echo")
    sync.save("erp", limit=700).gives("passed", crm={"limit": 700})


@entity(email={"type": "email", "owner": "crm", "initial_by": ["erp"]})
def test_a_non_owner_may_fill_a_field_only_at_creation(sync):
    sync.save("erp", email="a@example.com").gives("passed", crm={"email": "a@example.com"})
    sync.save("crm", email="a@example.com").gives("echo")
    sync.save("erp", email="b@example.com").gives("rejected", dead="not_owner", erp={"email": "a@example.com"})


@entity(sku={"type": "text", "immutable": True})
def test_an_immutable_field_is_put_back(sync):
    sync.save("crm", sku="A-1").gives("passed", erp={"sku": "A-1"})
    sync.save("erp", sku="A-1").gives("echo")
    sync.save("crm", sku="A-2").gives("rejected", dead="immutable", crm={"sku": "A-1"})


@entity(name="text", town="text")
def test_a_first_start_writes_nothing_and_names_what_differs(sync):
    sync.snapshot("erp", name="Ada", town="York").gives("unchanged")
    step = sync.snapshot("crm", name=" Ada", town="Leeds").gives("held", dead="drift")
    assert step.case(open=True).letter["fields"] == {"town": {"crm": "Leeds", "erp": "York"}}
    sync.snapshot("crm", name="Ida", town="Leeds").gives("passed", erp={"name": "Ida"})  # no longer a first one
