"""Promise 5: clocks never pick a winner, normalising only compares, and with no rule a person decides."""

import pytest

from tests.scenarios.transcript import entity

EARLY, LATE = "2027-01-02T08:00:00Z", "2027-01-02T09:00:00Z"


def cross(sync, field, clocks):
    """Two competing edits, whose every clock says the same about which came last."""
    for system in ("crm", "erp"):
        sync.change(system, op="snapshot", version="2027-01-01T00:00:00Z", data={field: 0}).gives("unchanged")
    crm, erp = ({"occurred_at": clock, "version": clock} for clock in clocks)
    sync.change("crm", data={field: 1}, **crm).gives("passed", erp={field: 1})
    return sync.change("erp", data={field: 2}, **erp)


@pytest.mark.parametrize("clocks", [(EARLY, LATE), (LATE, EARLY), (LATE, LATE)])
@entity(
    unruled="integer",
    first={"type": "integer", "conflict": "keep_first"},
    ranked={"type": "integer", "conflict": {"prefer": ["erp", "crm"]}},
)
def test_no_guess(sync, clocks):
    cross(sync, "unruled", clocks).gives("held", dead="conflict").case(open=True, unruled={"crm": 1, "erp": 2})
    sync.key += "-first"
    cross(sync, "first", clocks).gives("rejected", dead="conflict")
    sync.key += "-ranked"
    cross(sync, "ranked", clocks).gives("passed", dead="conflict", crm={"ranked": 2}, erp={"ranked": 2})


@entity(name="text")
def test_no_guess_that_an_edit_with_a_slow_clock_is_stale(sync):
    sync.start(name="Ada")
    sync.change("crm", version=..., occurred_at=LATE, data={"name": "Ida"}).gives("passed", erp={"name": "Ida"})
    sync.change("crm", version=..., occurred_at=EARLY, data={"name": "Eve"}).gives("passed", erp={"name": "Eve"})


@entity(email="email", phone={"type": "phone", "region": "GB"}, name={"type": "text", "ignore_case": True}, tags="set")
def test_no_guess_at_a_better_spelling(sync):
    sync.start(email=None, phone=None, name=None, tags=None)
    as_typed = {"email": "Ada@Example.COM", "phone": "(020) 7946-0958", "name": "McADAM  e\u0301", "tags": ["z", "a"]}
    sync.save("crm", **as_typed).gives("passed", erp=as_typed)


@entity(tags="set", extra="json")
def test_no_guess_at_a_merge(sync):
    sync.start(tags=["a"], extra={})
    ours = {"tags": ["a", "b"], "extra": {"b": 1}}
    sync.save("crm", **ours).gives("passed", erp=ours)
    sync.save("erp", tags=["a", "c"], extra={"c": 1}).gives("held", dead="conflict")


@entity(name={"type": "text", "owner": "crm", "conflict": {"prefer": ["crm", "erp"]}})
def test_no_guess_at_first_start_even_with_an_owner(sync):
    sync.snapshot("erp", name="Ida").gives("unchanged")
    sync.snapshot("crm", name="Ada").gives("held", dead="drift").case(open=True, name={"crm": "Ada", "erp": "Ida"})


@entity(born="date")
def test_no_guess_at_day_and_month(sync):
    sync.start(born=None)
    sync.save("crm", born="03/04/1990").gives("rejected", dead="invalid_event")


@entity(name="text", fax="text")
def test_a_value_cleared_before_the_first_snapshot_is_not_put_back(sync):
    sync.snapshot("crm", name="Ada", fax="555").gives("unchanged")
    step = sync.save("erp", name="Ada", fax=None)
    step.gives("held", dead="drift").case(open=True, fax={"crm": "555", "erp": None})
