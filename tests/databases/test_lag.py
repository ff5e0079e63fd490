"""What the benchmark meets while Connect is down: receipts that are newer than the captured changes."""

from pathlib import Path

from tests.delivery.rig import Desk

TOPICS = {"shop": "shop.public.customers", "erp": "erp.erp.kunden"}


class Logs(Desk):
    def log(self, system, op, after=None, before=None):
        self.events += 1
        source = {"file": "binlog.000001", "pos": self.events, "row": 0}
        event = {"op": op, "source": source, "before": before, "after": after}
        return self.take(self.guard.feed(TOPICS[system], event, self.now, {"id": 1}))


def test_updates_from_before_a_delete_that_a_write_has_found_bring_nothing_back():
    d = Logs(Path(__file__).parents[2] / "topology" / "databases.yaml")
    d.log("shop", "r", {"email": "a@x.no", "name": "Ada"})
    d.log("erp", "r", {"mail": "a@x.no", "name1": "Ada"})
    d.log("shop", "u", {"email": "b@x.no", "name": "Ada"})
    d.log("shop", "u", {"email": "b@x.no", "name": "Ida"})
    landed, failed = d.on(".writes")
    d.receipt(landed)
    d.receipt(failed, "precondition_failed", data=None)
    d.log("erp", "u", {"mail": "b@x.no", "name1": "Ada"}, {"mail": "a@x.no", "name1": "Ada"})
    d.log("erp", "d", before={"mail": "b@x.no", "name1": "Ada"})
    d.take(d.guard.advance(d.now + 3600))
    assert len(d.on(".writes")) == 2
    assert [(case["reason"], case["held"]) for case in d.cases()] == [("conflict", ["$exists"])]
