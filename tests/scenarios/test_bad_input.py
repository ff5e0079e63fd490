"""S8: what cannot be read is a dead letter that says where it lies. State is untouched and the stream goes on."""

import json

import pytest

from tests.scenarios.transcript import entity

# Each spoils an event that would otherwise change `name`, under an ID and a version that are then used again.
SPOILED = {
    "no event_id": {"event_id": ...},
    "empty event_id": {"event_id": ""},
    "null event_id": {"event_id": None},
    "no key": {"key": ...},
    "key is an object": {"key": {"id": 1}},
    "no entity": {"entity": ...},
    "unknown entity": {"entity": "unicorn"},
    "unknown op": {"op": "merge"},
    "no data": {"data": ...},
    "null data": {"data": None},
    "data is a list": {"data": ["name"]},
    "version is a word": {"version": "latest"},
    "version is an object": {"version": {"major": 1}},
    "occurred_at is a word": {"occurred_at": "yesterday"},
    "changed is a number": {"changed": 3},
    "causation_id is a list": {"causation_id": ["w1"]},
    "word for an integer": {"data": {"name": "Eve", "seats": "many"}},
    "fraction for an integer": {"data": {"name": "Eve", "seats": 1.5}},
    "object for text": {"data": {"name": {"first": "Eve"}}},
    "time with no zone": {"data": {"name": "Eve", "due": "2027-01-02 10:00:00"}},
    "NaN": {"data": {"name": "Eve", "seats": float("nan")}},
    "a megabyte": {"data": {"name": "E" * 1_040_000}},
    "a megabyte of escapes": {"data": {"name": '"' * 520_000}},
}

UNREADABLE = {
    "not JSON": b"<customer/>",
    "cut short": b'{"event_id": "e1", "entity',
    "not UTF-8": b'{"event_id": "\xff\xfe"}',
    "empty": b"",
    "no value": None,
    "null": b"null",
    "a list": b"[1, 2]",
    "a number": b"42",
    "deeply nested": b"[" * 100_000 + b"]" * 100_000,
    "a megabyte of noise": bytes(range(256)) * 4000,
}

FIELDS = {"name": "text", "seats": "integer", "due": "datetime", "extra": "json"}


def assert_refused(sync, value):
    sync.start(name="Ada", seats=1)
    letter = sync.send("crm", value).gives("rejected", dead="invalid_event").letter
    source = letter["source"]
    assert (letter["system"], source["topic"]) == ("crm", sync.topic("crm"))
    assert isinstance(source["offset"], int)
    assert sync.backend.place in (None, (source["partition"], source["offset"]))

    step = sync.change("crm", event_id="again", version=5, data={"name": "Eve"}).gives("passed", erp={"name": "Eve"})
    assert step.writes["erp"]["expected"] == {"name": "Ada"}


@pytest.mark.parametrize("flaw", SPOILED)
@entity(**FIELDS)
def test_s8_a_spoiled_event_is_a_dead_letter(sync, flaw):
    event = sync.event(**{"event_id": "again", "version": 99, "data": {"name": "Eve"}} | SPOILED[flaw])
    assert_refused(sync, json.dumps(event).encode())


@pytest.mark.parametrize("flaw", UNREADABLE)
@entity(**FIELDS)
def test_s8_an_unreadable_message_is_a_dead_letter(sync, flaw):
    assert_refused(sync, UNREADABLE[flaw])


@pytest.mark.parametrize("depth", [500, 50_000])
@entity(**FIELDS)
def test_s8_deep_nesting_in_a_field_is_a_dead_letter(sync, depth):
    event = json.dumps(sync.event(event_id="again", version=99, data={"name": "Eve", "extra": "?"}))
    assert_refused(sync, event.replace('"?"', "[" * depth + "]" * depth).encode())


@entity(name="text")
def test_s8_the_dead_letter_keeps_the_original(sync):
    step = sync.change("crm", event_id=..., data={"name": "Worth keeping"}).gives("rejected", dead="invalid_event")
    assert "Worth keeping" in str(step.letter["original"])
    assert "event_id" in step.letter["detail"]
