"""An erase reaches what waits in the linker."""

from tests.linking.desk import gist, topology

BOSS = {"boss": {"type": "text", "refers_to": "thing"}}


def test_an_event_that_waits_for_a_reference_is_erased_and_never_sent(linked):
    desk = linked(topology(fields=BOSS))
    desk.pair("1", "7", {"name": "Ada"})
    desk.crm("1", {"name": "Lovelace", "boss": "404"})
    desk.wait(1000)
    assert (desk.erase("thing/crm:1"), desk.rows_with("Lovelace"), desk.reasons()) == ("passed", [], [])
    [create] = desk.crm("404", {"name": "Boss"})
    assert desk.receipt(create, assigned_key="8") == []


def test_an_id_that_is_not_linked_is_erased_with_its_case_and_no_other(linked):
    desk = linked(topology(match="email"))
    desk.pair("1", "7", {"email": "a@example.com"})
    for own_id, name in (("8/a", "Lovelace"), ("9", "Byron")):
        desk.erp(own_id, {"email": "a@example.com", "name": name})
    desk.erase("thing/9")
    desk.erase("thing/erp:8%2Fa")
    assert (desk.rows_with("Lovelace"), len(desk.rows_with("Byron"))) == ([], 1)
    assert [case["key"] for case in desk.cases()] == ["erp:9"]


def test_a_dismissed_id_that_has_been_deleted_is_forgotten(linked):
    desk = linked(topology(match="email"))
    desk.pair("1", "7", {"email": "a@example.com"})
    desk.erp("8", {"email": "a@example.com", "name": "Lovelace"})
    desk.erp("8", op="delete")
    desk.settle(desk.case("unlinked"))
    assert desk.rows_with("Lovelace") == []


def test_writes_behind_a_lost_create_are_erased_and_hold_nothing_up(linked):
    desk = linked(topology())
    [create] = desk.crm("1", {"name": "Ada"})
    desk.crm("1", {"name": "Lovelace"})
    desk.receipt(create, "unknown")
    desk.wait(1000)
    assert (desk.erase("thing/crm:1"), desk.rows_with("Lovelace")) == ("passed", [])
    assert gist(desk.erp("50", {"name": "Ida"})) == [("crm", None, {"name": "Ida"})]
    assert gist(desk.crm("1", {"name": "Anon"})) == [("erp", None, {"name": "Anon"})]


def test_a_delete_behind_the_erased_events_goes_on(linked):
    desk = linked(topology(fields=BOSS))
    desk.pair("1", "7", {"name": "Ada"})
    assert desk.crm("1", {"boss": "404"}) == desk.crm("1", op="delete") == []
    desk.erase("thing/crm:1")
    assert [desk.on(".writes")[-1][part] for part in ("system", "key", "op")] == ["erp", "7", "delete"]


def test_what_an_erased_create_may_have_made_is_not_taken_for_new(linked):
    desk = linked(topology())
    desk.receipt(*desk.crm("1", {"name": "Ada"}), "unknown")
    desk.erp("50", {"name": "Ada"})
    assert (desk.erase("thing/crm:1"), len(desk.on(".writes")), desk.reasons()) == ("passed", 1, ["unlinked"])
