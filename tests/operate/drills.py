"""Incidents from start to finish, at any size. The tests run them small, and the benchmark large."""

import time

from tests.operate.shop import FIELDS, FIRST

SIGNED = ("--reason", "drill", "--yes")


def knowing(*cities):
    return {"fields": FIELDS | {"city": {"type": "text", "stored": {"crm": {"values": {c: c for c in cities}}}}}}


WRONG, MENDED = knowing("Oslo"), knowing("Oslo", "Bonn", "Rome", "Newer")


def edit_during_a_stop(shop, entity, edits):
    """Each side makes `edits` edits, four to a record. In every fifth record they meet in one field."""
    keys = [str(key) for key in range(edits // 4)]
    contested = set(keys[::5])
    shop.seed(entity, keys)
    shop.run("stop", entity, "--reason", "drill")
    for lap in range(4):
        for key in keys:
            shop.emit("crm", entity, key, {"name": f"crm {key} {lap}"})
            shop.emit("erp", entity, key, {"city": f"erp {key} {lap}"} | ({"name": "Ida"} if key in contested else {}))
    assert shop.writes(entity) == []
    return keys, contested


def check_resumed(shop, entity, keys, contested):
    """Every last edit is written once, or stands in a conflict, and nothing else has happened."""
    wanted = [(key, "crm", {"city": f"erp {key} 3"}) for key in keys]
    wanted += [(key, "erp", {"name": f"crm {key} 3"}) for key in keys if key not in contested]
    assert shop.sends(entity) == sorted(wanted, key=lambda write: write[:2])
    found = shop.cases(entity)
    assert sorted((case["key"], case["reason"], case["fields"]) for case in found) == [
        (key, "conflict", {"name": {"crm": f"crm {key} 3", "erp": "Ida"}}) for key in sorted(contested)
    ]
    assert shop.stops(entity) == []
    return found


def replay_twice(shop, entity, edits, interrupt=None):
    """`interrupt` is given the replay's arguments, and must start it and end it partway."""
    began = time.time()
    keys, contested = edit_during_a_stop(shop, entity, edits)
    arguments = ("--stop", entity, *SIGNED)
    if interrupt is not None:
        interrupt(arguments)
        assert shop.writes(entity) == []
        assert [stop["records"] for stop in shop.stops(entity)] == [len(keys)]
    started = time.monotonic()
    report = shop.json("replay", *arguments)
    took = time.monotonic() - started
    assert report["replayed"]["events"] == {"duplicate": len(keys) * 8}
    found = check_resumed(shop, entity, keys, contested)

    shop.run("replay", *arguments)
    again = shop.json("replay", "--since", f"{time.time() - began + 0.001:.3f}s", *SIGNED, status=None)
    assert again["replayed"]["events"]["duplicate"] >= len(keys) * 8
    assert shop.writes(entity) == []
    assert shop.cases(entity) == found
    return took


def wrong_mapping(shop, entity, events, mend, interrupt=None):
    """Two invalid events for each record. After the mend, three records in four get a newer edit before the replay."""
    keys = [str(key) for key in range(events // 2)]
    later_here, later_there, on_its_way, untouched = (keys[start::4] for start in range(4))
    for key in keys:
        for system in ("crm", "erp"):
            shop.emit(system, entity, key, {"name": "Ada"}, op="snapshot")
    shop.settle()
    for key in keys:
        shop.emit("crm", entity, key, {"city": "Bonn", "credit": 7})
        shop.emit("crm", entity, key, {"city": "Rome"})
    assert [case["reason"] for case in shop.cases(entity)] == ["invalid_event"] * events
    arguments = ("--dead-letters", "--entity", entity, *SIGNED)
    assert shop.json("replay", *arguments, status=1)["still_invalid"] == events
    assert shop.writes(entity) == []

    mend()
    for key in later_here:
        shop.emit("crm", entity, key, {"city": "Newer"})
    for key in later_there + on_its_way:
        shop.emit("erp", entity, key, {"city": "Newer"})
    shop.settle()
    for key in later_there:
        shop.emit("crm", entity, key, {"city": "Newer"})  # The echo.
    assert len(shop.writes(entity)) == len(keys) - len(untouched)

    if interrupt is not None:
        interrupt(arguments)
    started = time.monotonic()
    shop.run("replay", *arguments)
    took = time.monotonic() - started
    held = {}
    for write in shop.writes(entity):
        assert write["system"] == "erp"
        held.setdefault(write["key"], {}).update(write["data"])
    assert held == {key: {"credit": 7} for key in keys} | {key: {"credit": 7, "city": "Rome"} for key in untouched}
    found = shop.cases(entity)
    assert sorted((case["key"], case["reason"], case["fields"]) for case in found) == [
        (key, "conflict", {"city": {"erp": "Newer", "crm": "Rome"}}) for key in sorted(on_its_way)
    ]
    assert shop.json("replay", *arguments)["read"] == 0
    shop.run("replay", "--since", "1d", *SIGNED, status=None)
    assert (shop.writes(entity), shop.cases(entity)) == ([], found)
    return took


def backlog(shop, entity, records, edits_each):
    """A day of one edit to each record every so often, which arrives all at once."""
    keys = [str(key) for key in range(records)]
    shop.seed(entity, keys)
    start, total = time.time() - 86_400, records * edits_each
    for number in range(total):
        data = {"credit": number + 2}
        shop.emit("crm", entity, keys[number % records], data, occurred_at=start + number * 86_400 / total)
    assert len(shop.writes(entity)) == total
    assert (shop.stops(entity), shop.cases(entity)) == ([], [])


def snapshot(shop, entity, rows):
    for key in range(rows // 2):
        for system in ("crm", "erp"):
            shop.emit(system, entity, key, FIRST, op="snapshot")
    assert (shop.writes(entity), shop.stops(entity), shop.cases(entity)) == ([], [], [])


def laps_until_stopped(shop, entity):
    """Play two automations, each of which answers a write by adding one. Returns the writes made until silence."""
    made = 0
    while writes := shop.writes(entity):
        for write in writes:
            shop.emit(write["system"], entity, write["key"], write["data"])
            shop.emit(write["system"], entity, write["key"], {"credit": write["data"]["credit"] + 1})
        made += len(writes)
        assert made < 100
    return made


def unmended_loop(shop, entity):
    """Returns the writes before the first stop, and those between the replay and the second."""
    shop.seed(entity, ["1"])
    shop.emit("crm", entity, "1", {"credit": 2})
    first = laps_until_stopped(shop, entity)
    assert [(stop["scope"], stop["by"]) for stop in shop.stops(entity)] == [(f"{entity}/1", None)]
    shop.run("replay", "--stop", f"{entity}/1", *SIGNED)
    second = laps_until_stopped(shop, entity)
    assert [stop["scope"] for stop in shop.stops(entity)] == [f"{entity}/1"]
    assert 1 <= second <= 2
    return first, second
