"""A change travels once; its echoes and repeats go nowhere; real edits among them still pass."""

import json

import pytest

from tests.scenarios.transcript import entity


@entity(email="email", name="text")
def test_s1_an_edit_makes_one_write_and_its_echo_none(sync):
    sync.start(email="ada@old.example", name="Ada")
    step = sync.change("crm", event_id="save-1", data={"email": "ada@new.example", "name": "Ada"}, actor="u9")
    write = step.gives("passed", erp={"email": "ada@new.example"}).writes["erp"]
    assert write["expected"] == {"email": "ada@old.example"}
    assert (write["event_id"], write["origin_system"], write["actor"]) == ("save-1", "crm", "u9")
    sync.save("erp", email="ada@new.example", name="Ada").gives("echo")
    sync.save("erp", email="ada@new.example", name="Ada").gives("unchanged")


@entity(stage="text")
def test_s2_an_edit_that_bears_our_marks_still_travels(sync):
    sync.start(stage="lead")
    sync.save("crm", stage="quote").gives("passed", erp={"stage": "quote"})
    sync.marked("erp", stage="quote").gives("echo")
    sync.marked("erp", stage="order").gives("passed", crm={"stage": "order"})
    sync.marked("crm", stage="order").gives("echo")
    sync.marked("erp", stage="invoice").gives("passed", crm={"stage": "invoice"})


@pytest.mark.parametrize("marks", [{"actor": "integration"}, {"origin_system": "crm"}, {"causation_id": "unheard-of"}])
@entity(stage="text")
def test_s2_no_metadata_silences_an_edit(sync, marks):
    sync.start(stage="lead")
    sync.change("erp", data={"stage": "order"}, **marks).gives("passed", crm={"stage": "order"})


@entity(seats="integer", note="text")
def test_s3_a_message_delivered_twice_makes_one_write(sync):
    sync.start(seats=1, note="")
    event = sync.event(data={"seats": 2, "note": "rush"})
    sync.change("crm", **event).gives("passed", erp={"seats": 2, "note": "rush"})
    sync.change("crm", **event).gives("duplicate")
    sync.send("crm", json.dumps(event, sort_keys=True, indent=2).encode()).gives("duplicate")
    sync.change("erp", **event).gives("echo")  # an ID belongs to its system


@pytest.mark.parametrize("version", [50, ...], ids=["one version", "no version"])
@entity(size="text")
def test_s3_a_repeat_does_not_undo_the_edit_after_it(sync, version):
    sync.start(size="S")
    sync.change("crm", event_id="first", version=version, data={"size": "M"}).gives("passed", erp={"size": "M"})
    sync.change("crm", event_id="second", version=version, data={"size": "L"}).gives("passed", erp={"size": "L"})
    sync.change("crm", event_id="first", version=version, data={"size": "M"}).gives("duplicate")
    sync.change("crm", event_id="first", version=version, data={"size": "XL"}).gives("rejected", dead="id_reused")
    sync.save("erp", size="L").gives("echo")


@entity(vip="boolean")
def test_late_echoes_of_a_switch_flipped_back_undo_nothing(sync):
    sync.start(vip=True)
    sync.save("erp", vip=False).gives("passed", crm={"vip": False})
    sync.save("erp", vip=True).gives("passed", crm={"vip": True})
    sync.save("crm", vip=False).gives("echo")
    sync.save("crm", vip=True).gives("echo")
    sync.save("crm", vip=False).gives("passed", erp={"vip": False})


@entity(rate="integer", floor="integer")
def test_a_poll_may_skip_echoes_and_carry_an_edit(sync):
    sync.start(rate=10, floor=1)
    for rate in (11, 12, 13):
        sync.save("crm", rate=rate).gives("passed", erp={"rate": rate})
    sync.save("erp", rate=13, floor=2).gives("passed", crm={"floor": 2})
    sync.save("erp", rate=11, floor=2).gives("passed", crm={"rate": 11})  # the skipped echo is no longer awaited


@pytest.mark.parametrize(("sent", "kept"), [("Q&A", "Q&amp;A"), ("Müller", "Muller"), ("Ltd", "LTD"), ("x", None)])
@entity(title="text")
def test_a_target_that_alters_our_write_raises_a_case(sync, sent, kept):
    sync.start(title="Untitled")
    sync.save("crm", title=sent).gives("passed", erp={"title": sent})
    sync.marked("erp", title=kept).gives("held", dead="altered_write").case(open=True, title={"crm": sent, "erp": kept})


@entity(status={"type": "text", "owner": "crm"}, fee={"type": "decimal", "owner": "erp"})
def test_s13_a_recomputed_field_travels_once(sync):
    sync.start(status="basic", fee="5")
    sync.save("crm", status="gold", fee="5", touched="09:00").gives("passed", erp={"status": "gold"})
    sync.marked("erp", status="gold", fee="12.50", touched="09:01").gives("passed", crm={"fee": "12.50"})
    sync.save("crm", status="gold", fee=12.5, touched="09:02").gives("echo")
    sync.save("erp", status="gold", fee="12.50", touched="09:03").gives("unchanged")


@entity(status="text", fee={"type": "decimal", "owner": "crm"})
def test_s13_a_recomputed_field_does_not_travel_from_a_non_owner(sync):
    sync.start(status="basic", fee="5")
    sync.save("crm", status="gold").gives("passed", erp={"status": "gold"})
    sync.marked("erp", status="gold", fee="9").gives("rejected", dead="not_owner", erp={"fee": "5"})


@entity({"among": ["crm", "erp", "shop"]}, name="text")
def test_three_systems_each_get_one_write(sync):
    sync.start(name="Ada")
    sync.save("shop", name="Ida").gives("passed", crm={"name": "Ida"}, erp={"name": "Ida"})
    sync.save("crm", name="Ida").gives("echo")
    sync.save("crm", name="Eve").gives("passed", erp={"name": "Eve"}, shop={"name": "Eve"})
    sync.save("erp", name="Ida").gives("echo")
    sync.save("erp", name="Eve").gives("echo")
    sync.save("shop", name="Eve").gives("echo")


@entity({"among": ["registry", "warehouse"]}, name="text")
def test_a_one_way_flow_needs_no_echo(sync):
    assert sync.save("registry", name="Ada").gives("passed", warehouse={"name": "Ada"}).writes["warehouse"]["creates"]
    sync.save("registry", name="Ada ").gives("unchanged")
    step = sync.save("registry", name="Ida").gives("passed", warehouse={"name": "Ida"})
    assert step.writes["warehouse"]["expected"] == {"name": "Ada"}
