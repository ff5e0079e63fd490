"""Every page of the console with 100,000 open cases, on real Kafka with two workers: `python -m benchmarks.console`."""

import argparse
import os
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.console.site import Console, Visitor, case_ids
from tests.operate.shop import Shop
from tests.servers.kafka import Kafka

ANSWER_WITHIN = 1.0
"""Seconds, for the slowest of a page's loads."""
LOADS = 5


def fill(shop, cases):
    """Half are first snapshots that disagree, and half are edits that one stop holds."""
    shop.run("stop", "supplier", "--reason", "a benchmark")
    for key in range(cases // 2):
        for system in ("crm", "erp"):
            shop.emit(system, "customer", key, {"name": f"{system} {key}"}, op="snapshot")
    for key in range(cases - cases // 2):
        shop.emit("crm", "supplier", key, {"name": f"supplier {key}"})
    for _ in range(5000):
        shop.emit("crm", "customer", 0, {"name": "crm 0"})
    shop.settle()


def slowest(visitor, path):
    took = []
    for _ in range(LOADS):
        started = time.monotonic()
        page = visitor.get(path)
        took.append(time.monotonic() - started)
        assert page.status_code == 200 and page.url.path != "/sign-in", path
    return max(took)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--partitions", type=int, default=12)
    options = parser.parse_args()

    with ExitStack() as running:
        brokers = os.environ.get("ECHOLESS_TEST_BROKERS") or running.enter_context(Kafka()).brokers
        folder = Path(running.enter_context(TemporaryDirectory()))
        shop = running.enter_context(Shop(brokers, folder, {"customer": {}, "supplier": {}}, options.partitions))
        print(f"opening {options.cases:,} cases", file=sys.stderr)
        fill(shop, options.cases)

        started = time.monotonic()
        console = running.enter_context(Console(shop.arguments("console", []), folder / "console.log"))
        visitor = running.enter_context(Visitor(console)).sign_in()
        console.wait_until(lambda: "still reading" not in visitor.get("/record").text)
        loaded = time.monotonic() - started
        queue = visitor.get("/cases")
        assert f"{options.cases:,} cases, oldest first" in queue.text
        paths = [
            *("/", "/?period=24h", "/cases", "/cases?page=999999", "/cases?reason=drift&whose=nobody"),
            *("/cases?key=7", "/cases?state=overdue", f"/case?id={case_ids(queue)[0]}"),
            *("/stops", "/stop?scope=supplier", "/stop?scope=supplier&page=999999"),
            *("/record", "/record?entity=customer&key=7", "/record?entity=customer&key=0"),
        ]
        took = {path: slowest(visitor, path) for path in paths}
        memory = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{console.pid}/status").read_text())[1]) // 1024

    for path, seconds in took.items():
        print(f"{seconds:6.3f} s  {path}{'  MISSED' if seconds > ANSWER_WITHIN else ''}")
    print(f"{options.cases:,} open cases: the slowest page took {max(took.values()):.2f} s")
    print(f"the console had read them {loaded:.1f} s after its start, and used at most {memory} MiB")
    return int(max(took.values()) > ANSWER_WITHIN)


if __name__ == "__main__":
    sys.exit(main())
