"""The simulator has teeth: with any one of these rules taken out of the core, some world breaks a promise."""

import pytest

from echoless.core import cases, decide, edits, existence, first_start, receipts, timers, write
from echoless.core.record import Side, Stamp
from echoless.core.step import Step
from tests.simulation.run import judge

PATIENCE = 1000


def nothing(*_):
    return None


def forget_repeats(step, end, event, known, real=decide.change):
    real(step, end, event, None)


def skip_the_repair(step, field, value, author, before=None, real=Step.agree):
    real(step, field, value, author, before)
    step.record.side(author).owed.pop(field, None)


def keep_quiet(step, detail, values, ruling, real=edits.record_conflict):
    if ruling == "held":
        real(step, detail, values, ruling)


def expect_nothing(step, draft):
    return {}


def trust_earlier_writes(side, field):
    return [sent for sent in reversed(side.pending) if sent.status != "rejected"]


REMOVED = {
    "a repeated event is dropped": (decide, "change", forget_repeats, "no_needless_write"),
    "an old version is stale": (Stamp, "behind", nothing, "no_needless_write"),
    "a write is pending until its echo": (Side, "retire", lambda side, *_: side.pending.clear(), "no_needless_write"),
    "an echo retires its write": (Side, "retire", nothing, "no_needless_write"),
    "crossing edits compete": (edits, "rivals", lambda *_: set(), "no_swallowed_edit"),
    "a losing edit is recorded": (edits, "record_conflict", keep_quiet, "no_swallowed_edit"),
    "an edit of a held field joins its case": (cases, "add", lambda *_, **__: None, "no_swallowed_edit"),
    "a write says what it expects": (write, "expectation", expect_nothing, "no_swallowed_edit"),
    "a winner about to be overwritten is repaired": (Step, "agree", skip_the_repair, "no_silent_drift"),
    "a refused edit is put back": (Step, "owe", nothing, "no_silent_drift"),
    "an overdue write is a case": (timers, "check_writes", nothing, "no_silent_drift"),
    "first snapshots are compared": (first_start, "learn", nothing, "no_silent_drift"),
    "a delete is judged": (existence, "judge_delete", nothing, "no_silent_drift"),
    "a failed write settles those before it": (Side, "coming", trust_earlier_writes, "no_loop"),
}


@pytest.mark.parametrize("rule", REMOVED)
def test_a_promise_breaks_without_the_rule_that(rule, monkeypatch):
    owner, name, stand_in, promise = REMOVED[rule]
    monkeypatch.setattr(owner, name, stand_in)
    if promise == "no_loop":  # This second brake would end the loop in a case.
        monkeypatch.setattr(receipts, "MAX_REFUSALS", float("inf"))
    assert any(judge([seed]).broken[promise] for seed in range(PATIENCE))
