"""`echoless run` delivering by SQL and HTTP on real Kafka."""

import json
import subprocess
import sys
import uuid

from confluent_kafka import Producer

from tests.delivery.rig import records_api
from tests.servers.api import Api
from tests.servers.worker import Reader, Worker, read_committed, topics_exist


def test_each_role_does_its_part_and_a_killed_worker_repeats_nothing(brokers, postgresql, tmp_path):
    name, db = f"d{uuid.uuid4().hex[:8]}", postgresql.new_database()
    db.execute("CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT)")
    producer, receipts = Producer({"bootstrap.servers": brokers}), {}

    def edit(round_, count):
        for key in range(count):
            event = {"event_id": round_, "entity": "customer", "key": key, "data": {"name": f"{round_}{key}"}}
            producer.produce(f"{name}.crm", json.dumps(event), str(key))
        producer.flush()

    with Api(lose=0.2) as api:
        http = records_api(api) | {"idempotency": {"remembers": "24h"}}
        systems = {
            "crm": {"changes": f"{name}.crm"},
            "erp": {"writes": f"{name}.erp", "deliver": {"sql": {"url": db.url}}},
            "app": {"writes": f"{name}.app", "deliver": {"http": http}},
        }
        file = tmp_path / "topology.yaml"
        entities = {"customer": {"fields": {"name": {"type": "text"}}}}
        file.write_text(json.dumps({"name": name, "partitions": 2, "systems": systems, "entities": entities}))
        short = {"ECHOLESS_KAFKA_SESSION_TIMEOUT_MS": "6000"}
        with (
            Worker(file, brokers, tmp_path / "guard", "--role", "guard") as guard,
            Worker(file, brokers, tmp_path / "one", "--role", "deliver", env=short) as first,
        ):
            guard.wait_until(topics_exist(brokers, [f"{name}.crm", f"{name}.receipts", f"{name}.dead-letter"]))
            edit("a", 30)
            edit("b", 30)
            first.wait_until(lambda: len(api.records) >= 10)
            first.kill()
            with (
                Worker(file, brokers, tmp_path / "two", "--role", "deliver") as second,
                Reader(brokers, [f"{name}.receipts", f"{name}.dead-letter"]) as reader,
            ):

                def answered():
                    for message in reader.poll():
                        assert message.value["write_id"] not in receipts
                        receipts[message.value["write_id"]] = message.value["status"]
                    return len(receipts) == 120

                second.wait_until(answered)
                assert second.stop() == 0
            assert db.password not in second.output()
    assert set(receipts.values()) == {"applied"}
    assert db.execute("SELECT id, name FROM customer ORDER BY id") == [(key, f"b{key}") for key in range(30)]
    assert api.records == {str(key): {"id": str(key), "name": f"b{key}"} for key in range(30)}
    assert set(api.versions.values()) == {2}


def test_a_person_settles_a_lost_answer_and_a_shutdown_leaves_nothing_unknown(brokers, tmp_path):
    name, file = f"d{uuid.uuid4().hex[:8]}", tmp_path / "topology.yaml"
    producer, topics = Producer({"bootstrap.servers": brokers}), [f"{name}.cases", f"{name}.receipts"]

    def resolve(how):
        command = ["cases", "resolve", file, "--all", "--yes", "--reason", "looked", "--brokers", brokers, how]
        return subprocess.run([sys.executable, "-m", "echoless", *command], capture_output=True, text=True, check=False)

    with Api(keyed=False) as api:
        systems = {
            "form": {"changes": f"{name}.form"},
            "shop": {"writes": f"{name}.shop", "deliver": {"http": {"url": api.url, "create": "POST /orders"}}},
        }
        entities = {"order": {"kind": "action", "fields": {"sku": {"type": "text"}}}}
        file.write_text(json.dumps({"name": name, "partitions": 2, "systems": systems, "entities": entities}))
        api.script.append(500)
        with Worker(file, brokers, tmp_path / "state") as worker:
            worker.wait_until(topics_exist(brokers, [f"{name}.form", *topics]))
            producer.produce(
                f"{name}.form", json.dumps({"event_id": 1, "entity": "order", "key": 1, "data": {"sku": "a"}})
            )
            producer.flush()
            with Reader(brokers, topics[:1]) as cases:
                worker.wait_until(cases.poll)
            refused = resolve("--repeat")
            assert (refused.returncode, "no idempotency keys" in refused.stdout + refused.stderr) == (1, True)
            api.latency = 4
            assert resolve("--new").returncode == 0
            worker.wait_until(lambda: len(api.seen) == 2)
            assert worker.stop() == 0
    assert [receipt.value["status"] for receipt in read_committed(brokers, topics[1])] == ["unknown", "applied"]
    assert len(api.orders) == 1
