"""A simulated system as the target of writes. It promises what the topology says that the real one does."""

import re
from collections.abc import Callable
from typing import Any, cast

import msgspec

from echoless.core.inputs import Values
from echoless.delivery.calls import Call, Kind, Result
from echoless.demo.system import System
from echoless.messages import ChangeMessage, ReceiptMessage, WriteMessage
from echoless.topology import End

LABEL = re.compile(r"drill-\d+")
"""The drill's name for a record. Every ID that a system has for it contains this."""
KINDS = {"applied": Kind.APPLIED, "unchanged": Kind.UNCHANGED, "precondition_failed": Kind.PRECONDITION_FAILED}
LOST = Result(Kind.UNKNOWN, "the answer was lost")


class Simulated(System):
    def __init__(self, end: End, is_action: bool, report: Callable[[str, ChangeMessage], None]) -> None:
        super().__init__(end)
        self.is_action, self.report = is_action, report
        self.effects: list[WriteMessage] = []
        """The writes that changed something. An action has an effect every time that it is carried out."""
        self.calls: list[Call] = []
        self.fault: Callable[[Call], Result | None] = lambda call: None
        """Answers a call in the target's place."""
        self.answers_to_lose = 0
        self.answered: dict[str, tuple[float, Result]] = {}

    def again(self, key: str) -> ChangeMessage:
        """A save that changes nothing."""
        return self._report(key)

    def value(self, key: str, field: str) -> Any:
        """The neutral value of what it keeps."""
        return self.end.forms[field].read(self.rows[key].get(field))

    def carry_out(self, write: WriteMessage) -> ReceiptMessage:
        end, ours = self.end, write.get("reference") or write["key"] or ""
        deliver, label = end.settings.deliver, LABEL.search(ours)
        makes_id = (write["op"] == "create" and deliver and deliver.assigns_keys) or write["key"] is None
        key = f"{end.system}-{label[0]}" if makes_id and label else write["key"] or ""
        receipt, change = self.apply(write | {"key": key})
        if receipt["status"] == "precondition_failed" and write["op"] == "upsert":
            there = all(self.holds(key, field, value) for field, value in self.neutral(write["data"]).items())
            receipt["status"] = "unchanged" if there else "precondition_failed"
        if change or self.is_action:
            self.effects.append(write)
        receipt["key"], receipt["account"] = ours, write.get("account")
        receipt["assigned_key"] = key if makes_id else None
        if change:
            self.report(end.system, change | {"account": write.get("account")})
        return receipt

    def loses_answer(self) -> bool:
        self.answers_to_lose -= (loses := self.answers_to_lose > 0)
        return loses

    def start(self, calls: list[Call]) -> None:
        self.calls += calls
        for call in calls:
            call.result = self.fault(call) or self.answer(call)

    def answer(self, call: Call) -> Result:
        write, deliver = call.write, self.end.settings.deliver
        assert deliver is not None
        if earlier := self.answered.get(write.write_id):
            harmless = deliver.is_repeatable(self.is_action, write.op, write.creates)
            if call.only_check or harmless or call.started < earlier[0] + deliver.remembers:
                return earlier[1]
        elif call.only_check:
            return Result(Kind.ABSENT)
        message: Any = msgspec.structs.asdict(write)
        receipt = self.carry_out(message)
        assigned = cast("str | None", receipt["assigned_key"])
        result = Result(KINDS[receipt["status"]], found=receipt.get("data"), assigned_key=assigned)
        self.answered[write.write_id] = call.started, result
        return LOST if self.loses_answer() else result

    def read(self, key: str, account: str | None = None) -> Values | None:
        return self.rows.get(key)

    def close(self) -> None:
        pass
