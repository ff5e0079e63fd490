"""One value has many spellings, and a system may keep only part of it. Neither is an edit."""

import json
from decimal import Decimal

import pytest

from tests.scenarios.transcript import entity

# The field, a value, the same value spelled another way, and a value that really differs.
SPELLINGS = [
    ("text", "Ada King", "  Ada King\t", "Ada  King"),
    ("text", "Ada", "Ada\n", "ada"),
    ("text", "Zo\u00eb\nYork", "Zoe\u0308\r\nYork", "Zo\u00eb\n\nYork"),
    ("text", None, "", "0"),
    ("text", "", "   ", "null"),
    ("email", "ada@example.com", " Ada@Example.COM", "ada+1@example.com"),
    ("phone", "+44 20 7946 0958", "020 7946 0958", "+44 20 7946 0958 ext. 2"),
    ("integer", 7, "7", 70),
    ("integer", None, "", 0),
    ("decimal", "2.50", 2.5, "2.51"),
    ("boolean", True, "Y", False),
    ("datetime", "2027-03-01T12:00:00Z", "2027-03-01T21:00:00+09:00", "2027-03-01T12:00:00+09:00"),
    ("set", ["red", "blue"], ["blue", "red"], ["red"]),
    ("json", {"a": 1, "b": [1, 2]}, {"b": [1, 2], "a": 1}, {"a": 1, "b": [2, 1]}),
]
FIELDS = {kind: {"type": kind} for kind, *_ in SPELLINGS} | {"phone": {"type": "phone", "region": "GB"}}


@pytest.mark.parametrize(("field", "value", "same", "different"), SPELLINGS)
@entity(**FIELDS)
def test_s4_another_spelling_makes_no_write(sync, field, value, same, different):
    sync.start(**{field: value})
    sync.save("erp", **{field: same}).gives("unchanged")
    sync.save("erp", **{field: different}).gives("passed", crm={field: different})


@entity(street="text")
def test_s4_a_respelled_echo_is_an_echo(sync):
    sync.start(street="-")
    sync.save("erp", street="Cit\u00e9 4\nLyon").gives("passed", crm={"street": "Cit\u00e9 4\nLyon"})
    sync.save("crm", street="Cite\u0301 4\r\nLyon ").gives("echo")


@entity(price={"type": "decimal", "stored": {"erp": {"scale": 1}}})
def test_s4_a_rounded_copy_stays_where_it_is(sync):
    sync.start(price="1")
    write = sync.save("crm", price="2.25").writes["erp"]
    assert Decimal(write["data"]["price"]) == Decimal("2.3")
    sync.save("erp", price=2.3).gives("echo")
    sync.save("crm", price="2.31").gives("passed")
    sync.save("erp", price="2.4").gives("passed", crm={"price": "2.4"})


@entity(firm={"type": "text", "stored": {"erp": {"path": "NAME1", "max_length": 8}}})
def test_a_shortened_copy_stays_where_it_is(sync):
    sync.snapshot("crm", firm="Acme").gives("unchanged")
    sync.snapshot("erp", NAME1="Acme").gives("unchanged")
    sync.save("crm", firm="Harbour Lights").gives("passed", erp={"NAME1": "Harbour"})
    sync.save("erp", NAME1="Harbour ").gives("echo")
    sync.save("crm", firm="Harbour Lines").gives("passed")
    sync.save("erp", NAME1="Quay").gives("passed", crm={"firm": "Quay"})


@pytest.mark.parametrize(("day", "local"), [("2027-01-15", "07:00:00"), ("2027-07-15", "08:00:00")])
@entity(call={"type": "datetime", "stored": {"erp": {"timezone": "America/New_York"}}})
def test_s4_local_time_is_the_same_instant(sync, day, local):
    sync.start(call=None)
    assert sync.save("crm", call=f"{day}T12:00:00Z").writes["erp"]["data"]["call"][11:19] == local
    sync.save("erp", call=f"{day} {local}").gives("echo")


CODES = {"values": {"new": "1", "won": "9", "lost": "9"}, "back": {"9": "won"}}


@entity(deal={"type": "text", "stored": {"erp": CODES}})
def test_a_shared_code_does_not_turn_one_status_into_the_other(sync):
    sync.save("crm", deal="new").gives("passed", erp={"deal": "1"})
    sync.save("erp", deal="1").gives("echo")
    sync.save("crm", deal="lost").gives("passed", erp={"deal": "9"})
    sync.save("erp", deal="9").gives("echo")
    sync.save("erp", deal="1").gives("passed", crm={"deal": "new"})
    sync.save("crm", deal="new").gives("echo")
    sync.save("erp", deal="9").gives("passed", crm={"deal": "won"})


@entity(mobile="text", name="text")
def test_null_clears_a_field_and_absence_leaves_it(sync):
    sync.start(mobile="0700", name="Ada")
    sync.save("erp", name="Ida").gives("passed", crm={"name": "Ida"})
    sync.save("erp", mobile=None).gives("passed", crm={"mobile": None})
    sync.save("crm", mobile="", name="Ida").gives("echo")


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [("amount", "98765432109876543.21", "98765432109876543.22"), ("count", str(2**70), str(2**70 + 1))],
)
@entity(amount="decimal", count="integer")
def test_the_last_digit_of_a_long_number_counts(sync, field, old, new):
    sync.start(**{field: old})
    as_a_json_number = json.dumps(sync.event(data={field: "?"})).replace('"?"', new).encode()
    sync.send("crm", as_a_json_number).gives("passed", erp={field: Decimal(new)})
    sync.save("erp", **{field: f"{Decimal(new):.3f}"}).gives("echo")
