"""Time what users call, at one size and at ten times that: `python -m benchmarks.interfaces`.

Exits 1 if the time for each item more than doubles at the larger size.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import orjson

from benchmarks import formats
from benchmarks.speed.workloads import Mix
from echoless import Guard
from tests.operate.shop import FIRST, Shop
from tests.servers.kafka import Kafka

SIGNED = ("--reason", "benchmark", "--yes")
RESTORED = re.compile(r'"restored": ?(\d+), ?"seconds": ?([\d.]+)')


def seconds(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "echoless", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert done.returncode in (0, 1) and b"Traceback" not in done.stderr, done.stderr


def without_a_broker(size, folder, _):
    workload = Mix(size / Mix.records / 10, seed=size)
    events = [(f"b.{system}.changes", value) for system, _, value in [*workload.first_start(), *workload.round(size)]]
    guard, topology, lines = Guard(workload.topology("b")), folder / "topology.yaml", folder / "events.jsonl"
    yield "Guard.feed", len(events), seconds(lambda: all(guard.feed(*event) for event in events))
    topology.write_bytes(orjson.dumps(workload.topology("b")))
    lines.write_bytes(b"".join(b'{"topic":"%b","value":%b}\n' % (topic.encode(), value) for topic, value in events))
    yield "echoless feed", len(events), seconds(command, "feed", topology, lines)


def decoding(size, *_):
    for name, decode, messages in formats.samples(size):
        yield f"decoding {name}", size, seconds(decode, messages)


def on_kafka(size, folder, brokers):
    """`size` records in both systems. Each then has one edit to replay, and one in a hundred differs in an export."""
    with Shop(brokers(), folder, {"customer": {}}, partitions=12, workers=1) as shop:

        def operator(name, *arguments):
            return seconds(command, *shop.arguments(name, arguments))

        shop.seed("customer", range(size))
        yield "echoless reconcile", size, operator("reconcile")
        with (folder / "erp.csv").open("w", newline="") as file:
            rows = ([key, *(FIRST | ({} if key % 100 else {"city": "Bonn"})).values()] for key in range(size))
            csv.writer(file).writerows([["key", *FIRST], *rows])
        export = ("customer", "--export", f"erp={file.name}", "--as-of", datetime.now(UTC).isoformat())
        export += ("--prefer", "erp", "--apply", *SIGNED)
        yield "echoless reconcile --export --apply", size, operator("reconcile", *export)
        assert len(shop.writes("customer")) == size // 100

        shop.run("stop", "customer", "--reason", "benchmark")
        for key in range(size):
            shop.emit("crm", "customer", key, {"name": f"Ida {key}"})
        shop.settle()
        yield "echoless replay --dry-run", size, operator("replay", "--stop", "customer", "--dry-run")
        yield "echoless replay", size, operator("replay", "--stop", "customer", *SIGNED)
        assert len(shop.writes("customer")) == size

        shop.halt()
        shop.folder = Path(mkdtemp(dir=folder))
        shop.start()
        [worker] = shop.workers
        worker.wait_until(lambda: RESTORED.search(worker.output()))
        ready = RESTORED.search(worker.output())
        yield "restore, in changelog messages", int(ready[1]), float(ready[2])


PARTS = {part.__name__: part for part in (without_a_broker, decoding, on_kafka)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part; repeatable")
    options = parser.parse_args()
    found = {}
    with ExitStack() as stack:
        brokers = cache(lambda: os.environ.get("ECHOLESS_TEST_BROKERS") or stack.enter_context(Kafka()).brokers)
        for part in options.only or PARTS:
            for size in (options.size, options.size * 10):
                for name, count, took in PARTS[part](size, Path(stack.enter_context(TemporaryDirectory())), brokers):
                    found.setdefault(name, []).append((count, took))
    print(f"{'echoless --help':38} {median(seconds(command, '--help') for _ in range(5)):.2f} s")
    missed = False
    for name, runs in found.items():
        small, large = (took / count for count, took in runs)
        missed |= large > 2 * small
        shown = "; ".join(f"{count:,} in {took:.2f} s" for count, took in runs)
        print(f"{name:38} {shown}; {large * 1e6:.0f} µs each", "MISS" * (large > 2 * small))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
