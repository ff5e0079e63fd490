"""The guard and the delivery agents joined without Kafka, and targets driven one call at a time."""

import time
from contextlib import closing

from echoless import Guard
from echoless.agents import inbox
from echoless.agents.state import MemoryStore, State
from echoless.codec import dumps, loads
from echoless.core.inputs import Resolve, Source
from echoless.delivery.calls import Call, Write
from echoless.delivery.service import Delivery, open_target
from echoless.formats.base import Message
from echoless.topology import load


def topology(deliver, fields, kind="record", target=None, **entity):
    """`src` reports on `thing`, and `dst` has it delivered."""
    return {
        "name": "t",
        "systems": {
            "src": {"changes": "src.changes"},
            "dst": {"writes": "dst.writes", "deliver": deliver} | (target or {}),
        },
        "entities": {"thing": {"kind": kind, "fields": fields, "delete_by": ["src"], **entity}},
    }


def target(file):
    entity = load(file).entities["thing"]
    return closing(open_target(entity, entity.ends["dst"]))


def write(key="1", data=None, expected=None, op="upsert", write_id=None, **more):
    return Write(write_id or f"w{time.time_ns()}", "thing", key, op, data or {}, expected or {}, **more)


def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def start(target, *writes, **more):
    calls = [Call(one, time.time(), time.time() + 30, **more) for one in writes]
    target.start(calls)
    return calls


def results(calls):
    until(lambda: all(call.result for call in calls))
    return [call.result for call in calls]


def attempt(target, one, **more):
    return results(start(target, one, **more))[0]


class Desk:
    """A `Guard` with what it has published, and an operator."""

    def __init__(self, file):
        self.guard, self.published, self.now, self.events = Guard(file), [], time.time(), 0

    def take(self, published):
        self.published += published
        return published

    def change(self, key, data=None, system="src", entity="thing", **more):
        self.events += 1
        event = {"event_id": f"e{self.events}", "entity": entity, "key": key, "data": data} | more
        return self.take(self.guard.feed(f"{system}.changes", event, at=self.now))

    def receipt(self, write, status="applied", **more):
        names = {name: write[name] for name in ("write_id", "system", "entity", "account") if name in write}
        receipt = names | {"key": write.get("reference", write["key"]), "status": status} | more
        return self.take(self.guard.feed(self.guard.plan.topics.receipts, receipt, at=self.now))

    def command(self, command):
        out = []
        inbox.send(self.guard.plan, [command], self.now, out)
        self.take(self.guard.send(out, self.now))
        return self.on("decisions")[-1]

    def resolve(self, case, **how):
        names = {name: case[name] for name in ("record", "case_id", "revision")}
        return self.command(Resolve(by="ann", why="looked", **names, **how))

    def on(self, suffix):
        return [message.value for message in self.published if message.topic.endswith(suffix)]

    def cases(self):
        return [case for case in {c["case_id"]: c for c in self.on(".cases") if c}.values() if case["open"]]


class Rig(Desk):
    """Delivers what the guard writes. Time jumps ahead while nothing is under way, so no test waits for a backoff."""

    def __init__(self, file, opener=open_target):
        super().__init__(file)
        self.opener, self.receipts, self.delivery = opener, [], None
        self.stores = {}
        self._fed = 0
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delivery.close()

    def restart(self):
        """As after a crash: only what was committed is left."""
        if self.delivery:
            self.delivery.close()
        self.delivery = Delivery(self.guard.plan, self.opener)
        self.delivery.open()
        self.agents = {}
        self.rebalance()

    def rebalance(self):
        for agent, _ in self.agents.values():
            agent.close()
        for stage in self.delivery.stages(self.guard.plan, self.guard.control):
            (topic,) = stage.topics
            state = State(self.stores.setdefault(topic, MemoryStore()))
            self.agents[topic] = stage.start(topic, 0, state), state

    def turn(self):
        new, self._fed, out = self.published[self._fed :], len(self.published), []
        for topic, (agent, state) in self.agents.items():
            source = Source(topic, 0, 0, self.now)
            agent.handle([Message(source, None, dumps(m.value)) for m in new if m.topic == topic], self.now, out)
            agent.poll(self.now, out)
            state.commit()
            agent.committed()
        self.receipts += [loads(value) for topic, _, _, value, _ in out if topic.endswith(".receipts")]
        self.take(self.guard.send(out, self.now))

    def is_idle(self):
        return self._fed == len(self.published) and not any(agent.queues.lines for agent, _ in self.agents.values())

    def run(self, done=None, step=0.1):
        def tick():
            for _ in range(50):
                self.turn()
                if (done or self.is_idle)():
                    return True
                if any(outlet.running for outlet in self.delivery.outlets.values()):
                    return False
                self.now += step
            return False

        until(tick)

    def statuses(self):
        return [receipt["status"] for receipt in self.receipts]


def records_api(api):
    return {
        "url": api.url,
        "create": {"method": "POST", "path": "/records", "body": {"id": "{key}", "...": "{data}"}},
        "update": "PATCH /records/{key}",
        "delete": "DELETE /records/{key}",
        "read": "/records/{key}",
    }
