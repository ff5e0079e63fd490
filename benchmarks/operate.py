"""Stops, replays, cases and trails at full size, on real Kafka with two workers: `python -m benchmarks.operate`."""

import argparse
import os
import statistics
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.operate import drills
from tests.operate.shop import Shop
from tests.servers.kafka import Kafka
from tests.servers.worker import read_committed

ANSWER_WITHIN = 2.5
"""Seconds, from starting the command to its end: "about two"."""


def kill_halfway(shop, arguments):
    with shop.spawn("replay", *arguments) as process:
        for line in process.stderr:
            if line.startswith("Replaying:"):
                done, total = (int(word.replace(",", "")) for word in line.split()[1::2])
                if done * 3 >= total:
                    process.kill()
                    return
    raise AssertionError("the replay ended before it could be killed; it needs a larger size")


def replay(open_shop, sized):
    shop, edits = open_shop({"whole": {}, "killed": {}, "looping": {}}), sized(10_000, 20)
    whole = drills.replay_twice(shop, "whole", edits)
    yield f"stop, {edits:,} edits on each side, replay: {whole:.1f} s; a second replay changes nothing"
    rest = drills.replay_twice(shop, "killed", edits, lambda arguments: kill_halfway(shop, arguments))
    yield f"the same, killed partway and run again: {rest:.1f} s, with the same writes and conflicts"
    first, second = drills.unmended_loop(shop, "looping")
    yield f"a loop is stopped after {first} writes; unmended, it is stopped again {second} writes after its replay"


def mapping(open_shop, sized):
    shop, events = open_shop({"mapped": drills.WRONG}), sized(1000, 8)

    def mend():
        shop.halt()
        shop.describe({"mapped": drills.MENDED})
        shop.start()

    took = drills.wrong_mapping(shop, "mapped", events, mend)
    yield f"{events:,} dead letters recovered by one replay in {took:.1f} s; no newer edit overwritten"


def calm(open_shop, sized):
    shop, records, rows = open_shop({"late": {}, "loaded": {}}), sized(500, 1), sized(200_000, 2)
    drills.backlog(shop, "late", records, 150)
    drills.snapshot(shop, "loaded", rows)
    alerts = [alert.value["kind"] for alert in read_committed(shop.brokers, shop.sync.plan.topics.alerts)]
    assert alerts == [], alerts
    yield f"a day's backlog of {records * 150:,} edits and {rows:,} snapshot rows: no stop, case or alert"


def reading(open_shop, sized):
    shop, cases = open_shop({"customer": {}}), sized(100_000, 100)
    # Two snapshots that disagree open a case, and each report after them is one more decision.
    for lap in range(10):
        system = ("crm", "erp")[lap % 2]
        for key in range(cases):
            shop.emit(system, "customer", key, {"name": f"{system} {key}"}, op="snapshot")
    shop.settle()
    assert shop.json("status", status=1)["open_cases"] == cases
    assert len(shop.json("explain", "customer", "42")) == 10
    slow = []
    for command, *arguments in (("cases list",), ("explain", "customer", "42")):
        took = statistics.median(timed(shop, command, arguments) for _ in range(3))
        yield f"{command}, with {cases:,} open cases and {cases * 10:,} decisions: {took:.2f} s"
        slow += [command] * (took > ANSWER_WITHIN)
    assert not slow, f"slower than {ANSWER_WITHIN} s: {slow}"


def timed(shop, command, arguments):
    started = time.monotonic()
    process = shop.spawn(command, *arguments)
    shown, errors = process.communicate()
    assert process.returncode == 0 and shown, errors
    return time.monotonic() - started


PARTS = {part.__name__: part for part in (replay, mapping, calm, reading)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="a share of the full size, such as 0.2")
    parser.add_argument("--partitions", type=int, default=12, help="of each topic; the default is a topology's own")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part; repeatable")
    options = parser.parse_args()

    def sized(full, step):
        return max(round(full * options.size / step), 1) * step

    figures = []
    with ExitStack() as servers:
        brokers = os.environ.get("ECHOLESS_TEST_BROKERS") or servers.enter_context(Kafka()).brokers
        folder = Path(servers.enter_context(TemporaryDirectory()))
        for name in options.only or PARTS:
            print(f"running {name}", file=sys.stderr)
            with ExitStack() as shops:

                def open_shop(entities):
                    return shops.enter_context(Shop(brokers, folder, entities, options.partitions))

                try:
                    for figure in PARTS[name](open_shop, sized):
                        figures.append(figure)
                except AssertionError:
                    traceback.print_exc()
                    figures.append(f"MISSED: {name}")
    print(*figures, sep="\n")
    return int(any(figure.startswith("MISSED") for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
