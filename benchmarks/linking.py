"""Create records on both sides of an HTTP API and a table that assign their own IDs: `python -m benchmarks.linking`.

The API's webhook comes before its answer. The worker is killed once, and comes back without its state folder.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.linking.site import Site
from tests.servers.databases import PostgreSQL
from tests.servers.kafka import Kafka


def run(site, creates, quiet=10):
    """The figures, and the counts of what went wrong."""
    began = time.monotonic()
    site.create_on_both_sides(creates)
    site.until(lambda: len(site.crm.records) > creates * 1.2)
    site.worker.kill()
    site.start_worker("second")
    site.settle(900)
    for key, record in list(site.crm.records.items()):
        if record.get("email") and record["name"].endswith("1"):
            site.crm.edit(key, email=f"new.{record['email']}")
    site.sql("UPDATE person SET email = 'new.' || email WHERE name LIKE '%3'")
    site.settle(900)
    settled, written = time.monotonic(), len(site.writes())
    site.until(lambda: time.monotonic() > settled + quiet)
    crm, erp = site.people()
    names = {f"{side} {index}" for side in ("crm", "erp") for index in range(creates)}
    figures = {
        "records in the API": len(crm),
        "rows in the table": len(erp),
        "matched emails changed": sum(email.startswith("new.") for email, _ in crm),
        "writes": len(site.writes()),
        "seconds": round(settled - began),
    }
    misses = {
        "records missing": sum(len(names - {name for _, name in side}) for side in (crm, erp)),
        "records made twice": sum(len(side) - len({name for _, name in side}) for side in (crm, erp)),
        "records that differ": len(set(crm) ^ set(erp)),
        "needless writes": max(written - 2 * creates - figures["matched emails changed"], 0),
        "writes after it had settled": len(site.writes()) - written,
        "dead letters": len(site.seen["dead-letter"]),
    }
    return figures, misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--creates", type=int, default=1000, help="how many records are created on each side")
    options = parser.parse_args()
    if options.creates < 10:
        parser.error("--creates must be at least 10")
    with ExitStack() as stack:
        brokers = os.environ.get("ECHOLESS_TEST_BROKERS") or stack.enter_context(Kafka()).brokers
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="echoless-linking-")))
        site = stack.enter_context(Site(brokers, stack.enter_context(PostgreSQL()), folder))
        figures, misses = run(site.start(), options.creates)
    for name, count in (figures | misses).items():
        print(f"{count:>10,}  {name}")
    return int(any(misses.values()))


if __name__ == "__main__":
    sys.exit(main())
