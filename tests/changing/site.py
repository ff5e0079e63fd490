"""A small sync on a real broker, for tests that start and stop its workers."""

import json
import os
import subprocess
import sys
import uuid
from itertools import count

from confluent_kafka import Producer

from tests.servers.worker import Worker, read_committed


class Site:
    def __init__(self, brokers, folder):
        self.brokers, self.folder, self.name = brokers, folder, f"site{uuid.uuid4().hex[:8]}"
        self.file, self._numbers = folder / "topology.yaml", count(1)
        self.describe()

    def describe(self, fields=None, partitions=2):
        systems = {s: {kind: f"{self.name}.{s}.{kind}" for kind in ("changes", "writes")} for s in ("crm", "erp")}
        entities = {"customer": {"fields": fields or {"name": {"type": "text"}}}}
        topology = {"name": self.name, "partitions": partitions, "systems": systems, "entities": entities}
        self.file.write_text(json.dumps(topology))

    def worker(self, *arguments, folder="state", brokers=None, env=None):
        return Worker(self.file, brokers or self.brokers, self.folder / folder, *arguments, env=env)

    def command(self, name, *arguments, brokers=None, env=None):
        words = [sys.executable, "-m", "echoless", name, self.file, *arguments, "--brokers", brokers or self.brokers]
        environment = os.environ | (env or {})
        return subprocess.run(words, capture_output=True, text=True, timeout=180, env=environment, cwd=self.folder)

    def save(self, worker, system, name, event_id=None):
        """Send a change, and give its outcome."""
        worker.wait_until(lambda: '"ready"' in worker.output() or " ready " in worker.output())
        before = len(self.outcomes())
        self.send(system, name, event_id)
        worker.wait_until(lambda: len(self.outcomes()) > before)
        [outcome] = self.outcomes()[before:]
        return outcome

    def send(self, system, name, event_id=None, producer=None):
        event = {"event_id": event_id or f"e{next(self._numbers)}", "entity": "customer", "key": "1"}
        producer = producer if producer is not None else Producer({"bootstrap.servers": self.brokers})
        producer.produce(f"{self.name}.{system}.changes", json.dumps(event | {"data": {"name": name}}), "1")
        assert producer.flush(60) == 0

    def outcomes(self):
        decisions = [message.value for message in read_committed(self.brokers, f"{self.name}.decisions")]
        return [decision["outcome"] for decision in decisions if decision["input"] == "change"]

    def written(self, system):
        return [m.value["data"]["name"] for m in read_committed(self.brokers, f"{self.name}.{system}.writes")]
