"""A short form of `make bench-linking`, and the operator's commands with a system's own IDs."""

import json
import time
from datetime import UTC, datetime

from benchmarks.linking import run
from tests.linking.site import Site


def test_creates_on_both_sides_make_each_record_once(brokers, postgresql, tmp_path):
    with Site(brokers, postgresql.new_database(), tmp_path) as site:
        figures, misses = run(site.start(), 60, quiet=1)
    assert misses == dict.fromkeys(misses, 0)
    assert (figures["records in the API"], figures["rows in the table"]) == (120, 120)
    assert figures["matched emails changed"] == 24


def test_on_faust_an_operator_names_records_by_a_systems_own_id(brokers, postgresql, tmp_path):
    with Site(brokers, postgresql.new_database(), tmp_path) as site:
        site.start("--engine", "faust").sql("ALTER SEQUENCE person_id_seq RESTART WITH 700")
        key = site.crm.create(email="ada@example.com", name="Ada")
        site.settle()
        assert "crm created the record" in site.command("explain", "person", "erp:700")

        site.command("stop", "person/700", "--reason", "look")
        site.crm.edit(key, name="Ada L")
        site.until(lambda: site.seen["dead-letter"])
        assert site.people()[1] == [("ada@example.com", "Ada")]
        replay = "replay", "--stop", "person/erp:700", "--format", "json", "--yes"
        preview = json.loads(site.command(*replay, "--dry-run"))
        assert preview["replayed"]["events"] == {"duplicate": 1}
        assert preview["released"]["planned"][0]["values"] == {"name": "Ada L"}
        assert json.loads(site.command(*replay, "--reason", "fine"))["replayed"]["events"] == {"duplicate": 1}
        site.seen["dead-letter"].clear()
        site.settle()
        assert site.people()[1] == [("ada@example.com", "Ada L")]

        (export := tmp_path / "erp.csv").write_text("key,email,name\n700,ada@example.com,Ada L\n")
        as_of = datetime.fromtimestamp(time.time(), UTC).isoformat()
        assert "1 equal" in site.command("reconcile", "--export", f"erp={export}", "--as-of", as_of)

        site.sql("INSERT INTO person (email, name) VALUES ('ada@example.com', 'Twin')")
        site.until(lambda: site.seen["dead-letter"])
        assert site.seen["dead-letter"].pop()["reason"] == "unlinked"
        site.command("cases", "resolve", "--key", "erp:701", "--new", "--reason", "two people", "--yes")
        site.settle()
        assert site.people()[0] == [("ada@example.com", "Ada L"), ("ada@example.com", "Twin")]
