"""An HTTP API and a PostgreSQL table that both assign IDs, and a worker between them on real Kafka."""

import asyncio
import json
import random
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from itertools import count
from threading import Event, Thread

import sqlalchemy as sa
from confluent_kafka import Producer

from tests.servers.api import Api
from tests.servers.worker import Reader, Worker, topics_exist

TABLES = [
    "CREATE TABLE person (id SERIAL PRIMARY KEY, email TEXT, name TEXT)",
    "CREATE TABLE outbox (event SERIAL, id INTEGER)",
    """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
       INSERT INTO outbox (id) VALUES (NEW.id); RETURN NULL; END $$""",
    "CREATE TRIGGER note AFTER INSERT OR UPDATE ON person FOR EACH ROW EXECUTE FUNCTION note()",
]
QUICK_TAKEOVER = {"ECHOLESS_KAFKA_SESSION_TIMEOUT_MS": "6000"}


class Crm(Api):
    """It sends a create's webhook, and answers up to half a second later."""

    def __init__(self, announce):
        super().__init__(keep=False)
        self.announce, self.ids = announce, count(1)

    def edit(self, key, **fields):
        super().edit(key, **fields)
        version = self.versions[key]
        self.announce(
            {"event_id": version, "entity": "person", "key": key, "version": version, "data": self.records[key]}
        )

    def create(self, **fields):
        self.edit(key := str(next(self.ids)), **fields)
        return key

    def _apply(self, request, body):
        return (201, {"id": self.create(**body)}) if request.method == "POST" else super()._apply(request, body)

    async def _once(self, request, body, delay):
        response = await super()._once(request, body, delay)
        await asyncio.sleep(random.uniform(0.1, 0.5) if request.method == "POST" else 0)
        return response


class Site(ExitStack):
    """The table's changes are notifications that carry only a key."""

    def __init__(self, brokers, database, folder):
        super().__init__()
        self.brokers, self.database, self.folder, self.name = brokers, database, folder, f"l{uuid.uuid4().hex[:8]}"
        self.producer, self.file = Producer({"bootstrap.servers": brokers, "linger.ms": 0}), folder / "topology.yaml"
        self.seen = {kind: [] for kind in ("crm.writes", "erp.writes", "decisions", "dead-letter")}

    def start(self, *arguments):
        for statement in TABLES:
            self.database.execute(statement)
        self.engine = sa.create_engine(self.database.url)
        self.callback(self.engine.dispose)
        self.callback(self.producer.flush, 10)
        self.crm = self.enter_context(Crm(lambda event: self.send("crm", event)))
        self.file.write_text(json.dumps(self.topology()))
        self.arguments, topics = arguments, [f"{self.name}.{kind}" for kind in self.seen]
        self.start_worker("first")
        self.worker.wait_until(topics_exist(self.brokers, [*topics, f"{self.name}.crm", f"{self.name}.erp"]))
        self.reader = self.enter_context(Reader(self.brokers, topics))
        ended = Event()
        relay = Thread(target=self.relay, args=(ended,))
        relay.start()
        self.callback(relay.join)
        self.callback(ended.set)
        return self

    def start_worker(self, state):
        worker = Worker(self.file, self.brokers, self.folder / state, *self.arguments, env=QUICK_TAKEOVER)
        self.worker = self.enter_context(worker)

    def topology(self):
        http = {
            "url": self.crm.url,
            "idempotency": {"remembers": "24h"},
            "create": {"method": "POST", "path": "/records", "key": "id"},
            "update": "PATCH /records/{key}",
            "read": "/records/{key}",
        }
        erp = {"format": "json", "key": "key", "event": {"id": "event"}, "notification": True}
        systems = {
            "crm": {"deliver": {"http": http}},
            "erp": erp | {"deliver": {"sql": {"url": self.database.url, "generated_key": True}}},
        }
        for system, settings in systems.items():
            settings |= {"changes": f"{self.name}.{system}", "writes": f"{self.name}.{system}.writes", "own_ids": True}
        person = {"match": "email", "fields": {"email": {"type": "email"}, "name": {"type": "text"}}}
        return {"name": self.name, "partitions": 2, "systems": systems, "entities": {"person": person}}

    def send(self, system, event):
        self.producer.produce(f"{self.name}.{system}", json.dumps(event), str(event["key"]))
        self.producer.poll(0)

    def relay(self, ended):
        while not ended.wait(0.05):
            for event, key in sorted(self.sql("DELETE FROM outbox RETURNING event, id")):
                self.send("erp", {"event": event, "key": key})

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), parameters)
            return result.all() if result.returns_rows else None

    def people(self):
        """Each system's emails and names, sorted."""
        crm = [(record.get("email") or "", record["name"]) for record in list(self.crm.records.values())]
        return sorted(crm), sorted(map(tuple, self.sql("SELECT COALESCE(email, ''), name FROM person")))

    def until(self, condition, timeout=180):
        def check():
            for message in self.reader.poll():
                if message.value.get("op") != "read":
                    self.seen[message.topic.partition(".")[2]].append(message.value)
            return condition()

        self.worker.wait_until(check, timeout)

    def settle(self, timeout=180):
        """Until the systems agree and every write has echoed."""

        def is_settled():
            echoed = {write for decision in self.seen["decisions"] for write in decision.get("echo_of", ())}
            crm, erp = self.people()
            return self.seen["dead-letter"] or (crm == erp and {w["write_id"] for w in self.writes()} <= echoed)

        self.until(is_settled, timeout)

    def writes(self):
        return self.seen["crm.writes"] + self.seen["erp.writes"]

    def command(self, *words, status=0):
        split = 2 if words[0] == "cases" else 1
        line = [sys.executable, "-m", "echoless", *words[:split], self.file, *words[split:], "--brokers", self.brokers]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status == 2 else done.stdout

    def create_on_both_sides(self, number, rate=100):
        """Every other person has no email, so only the create's receipt can tell its echo from a new record."""
        for index in range(number):
            email = {side: f"{side}{index}@example.com" if index % 2 else None for side in ("crm", "erp")}
            self.crm.create(email=email["crm"], name=f"crm {index}")
            self.sql("INSERT INTO person (email, name) VALUES (:email, :name)", email=email["erp"], name=f"erp {index}")
            time.sleep(1 / rate)
