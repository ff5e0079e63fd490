"""What is only needed for a while leaves the store, and what is erased is gone."""

from echoless.core.inputs import Erase, Resolve
from tests.breakers.rig import DAY, OTHER, Rig

ERASE = Erase(record="customer/1", by="ann", why="asked for")


def kinds(rig):
    """R: records; S and s: event IDs; T: timers; H: what stops hold. M is the partition's one row of progress."""
    return {key[:1].decode() for key in rig.rows} - {"M"}


def test_event_ids_and_timers_leave_and_live_records_stay():
    rig = Rig()
    for key in range(50):
        rig.echo(*rig.report("crm", key, {"name": "x"}, after=1))
    assert kinds(rig) == set("RSsT")
    rig.wait(6 * DAY)
    assert kinds(rig) == set("RSs")
    rig.wait(DAY + 1)
    assert (kinds(rig), len(rig.rows)) == ({"R"}, 51)


def test_tombstones_leave_even_after_a_stop():
    rig = Rig(limits={"deletes_per_minute": 5})
    rig.load(range(20))
    writes = [write for key in range(20) for write in rig.report("crm", key, op="delete")]
    assert "H" in kinds(rig)
    for write in writes + rig.release("customer:crm:delete", "apply"):
        rig.echo(write)
    rig.wait(29 * DAY)
    assert kinds(rig) == set("RT")
    rig.wait(DAY + 1)
    assert (kinds(rig), rig.kept_cases) == (set(), [])


def test_closed_cases_leave_and_open_ones_stay():
    rig = Rig()
    for key in "12":
        rig.report("crm", key, {"name": []})
    closed, left = rig.cases
    rig.send(Resolve(by="ann", why="noise", **{name: closed[name] for name in ("record", "case_id", "revision")}))
    rig.wait(7 * DAY - 1)
    assert len(rig.kept_cases) == 2
    rig.wait(2)
    assert [case["case_id"] for case in rig.kept_cases] == [left["case_id"]]
    assert (kinds(rig), len(rig.rows)) == ({"R"}, 2)


def test_erasing_leaves_no_value_and_an_old_event_brings_none_back():
    rig = Rig()
    for system in OTHER:
        rig.report(system, data={"name": f"secret {system}", "note": "secret"}, op="snapshot", version=5)
    assert rig.send(ERASE) == []
    assert rig.report("crm", data={"name": "secret too"}, version=4) == []
    assert b"secret" not in b"".join(rig.rows.values())
    assert "secret" not in str(rig.kept_cases)
    assert [write["data"] for write in rig.report("crm", data={"name": "new"}, version=6)] == [{"name": "new"}]


def test_erasing_waits_for_writes_on_their_way():
    rig = Rig()
    rig.report("crm", data={"name": "secret"})
    rig.send(ERASE)
    assert rig.on("decisions")[-1]["outcome"] == "rejected"
    assert rig.record().agreed["name"] == "secret"
