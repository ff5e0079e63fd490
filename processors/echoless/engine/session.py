"""One life of a worker's Kafka clients: from joining the group until a shutdown or an error."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import structlog
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from echoless.agents import watch
from echoless.agents.base import Output, Stage
from echoless.agents.control import Control
from echoless.core.inputs import Source, Tick
from echoless.core.step import Signal
from echoless.engine.cluster import TIMEOUT, Cluster, Place
from echoless.engine.commit import commit
from echoless.engine.rocks import RocksStore
from echoless.engine.tail import Tail, fetch
from echoless.engine.task import Task
from echoless.formats.base import Message
from echoless.topology import Plan

BATCH_MESSAGES = 20_000
BATCH_BYTES = 6 * 1024 * 1024
IDLE_WAIT = 0.02
TICK = 2.0

log = structlog.get_logger()


class Session:
    """Nothing is in flight between turns, so a rebalance finds nothing to commit or abort."""

    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        group: str,
        worker_id: str,
        folder: Path,
        make_stages: Callable[[Plan, Control], list[Stage]],
        cleanup: ExitStack,
    ) -> None:
        self.plan, self.cluster, self.folder = plan, cluster, folder
        self.control = Control(plan.topics.control)
        self.stages = {topic: stage for stage in make_stages(plan, self.control) for topic in stage.topics}
        self.tasks: dict[Place, Task] = {}
        self.stores: dict[Place, RocksStore] = {}
        self.restoring: Tail | None = None
        self.fetched: deque[Any] = deque()
        self.assigned: list[Place] | None = None
        self.partitions: dict[str, int] = {}
        self.ticked = 0.0

        self.producer = cluster.producer(f"{group}.{worker_id}")
        self.control_tail = cleanup.enter_context(Tail(cluster, {(plan.topics.control, 0): OFFSET_BEGINNING}))
        for message in self.control_tail:
            self.control.apply(message.key(), message.value())
        self.consumer = cluster.consumer(group, auto_offset_reset="error")
        cleanup.callback(self.consumer.close)
        cleanup.callback(self.keep_stores, set())
        cleanup.callback(self.drop_tasks)
        self.consumer.subscribe(list(self.stages), self.on_assign, self.on_revoke, self.on_revoke)

    def on_assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self.assigned = [(partition.topic, partition.partition) for partition in partitions]
        consumer.assign([])  # Each is fetched once its state is ready.

    def on_revoke(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self.assigned = None
        self.drop_tasks()

    def drop_tasks(self) -> None:
        tasks, self.tasks = self.tasks, {}
        for task in tasks.values():
            if task.agent is not None:
                task.agent.close()
        self.fetched.clear()
        if self.restoring is not None:
            self.restoring.close()
            self.restoring = None

    def keep_stores(self, wanted: set[Place]) -> None:
        for place in self.stores.keys() - wanted:
            self.stores.pop(place).close()

    def turn(self) -> None:
        if not self.fetched:
            tasks = self.tasks
            messages = fetch(self.consumer, BATCH_MESSAGES, 0 if self.restoring else IDLE_WAIT)
            if tasks is self.tasks:  # Otherwise a rebalance came in between, and they will be fetched again.
                self.fetched.extend(messages)
        if self.assigned is not None:
            self.take_over(self.assigned)
        if self.restoring is not None:
            self.restore(self.restoring)
        while messages := self.control_tail.poll(0):
            for message in messages:
                self.control.apply(message.key(), message.value())
        self.work(time.time())
        self.fetch_what_is_ready()

    def take_over(self, places: list[Place]) -> None:
        self.assigned, self.partitions = None, self.cluster.topics(TIMEOUT)
        if not places:
            self.keep_stores(set())
            return
        # This waits for the last owner's open transaction, so the changelog's end is read only afterwards.
        committed = self.consumer.committed([TopicPartition(*place) for place in places], TIMEOUT)
        logs = {stage.changelog for stage in self.stages.values() if stage.changelog}
        ids = self.cluster.identities({*logs, *self.stages})
        self.keep_stores(set(places))
        for at in committed:
            if at.error is not None:
                raise KafkaException(at.error)
            place, stage = (at.topic, at.partition), self.stages[at.topic]
            if stage.changelog and place not in self.stores:
                self.stores[place] = RocksStore(self.folder / f"{stage.changelog}-{at.partition}")
            changelog_id = ids.get(stage.changelog or "", "")
            self.tasks[place] = Task(stage, *place, at.offset, ids[at.topic], changelog_id, self.stores.get(place))
        stateful = {task.log: task for task in self.tasks.values() if task.disk}
        starts, ends = self.cluster.starts(stateful), self.cluster.ends(stateful)
        offsets = {place: task.restore_from(starts[place], ends[place]) for place, task in stateful.items()}
        self.restoring = Tail(self.cluster, offsets)
        log.info("partitions assigned", count=len(places), to_restore=sum(ends.values()) - sum(offsets.values()))

    def restore(self, tail: Tail) -> None:
        waiting = {task.log: task for task in self.tasks.values() if task.disk and task.agent is None}
        until = time.monotonic() + 1
        while tail.behind and time.monotonic() < until:
            logs: dict[Place, list[Any]] = {}
            for message in tail.poll(0.05):
                logs.setdefault((message.topic(), message.partition()), []).append(message)
            for place, messages in logs.items():
                if place in waiting:
                    waiting[place].restore(messages)
        for task in self.tasks.values():
            if task.agent is None and not (task.disk and task.log in tail.behind):
                task.start()
        if not tail.behind:
            tail.close()
            self.restoring = None
            log.info("ready", partitions=len(self.tasks))

    def fetch_what_is_ready(self) -> None:
        changed = False
        for task in self.tasks.values():
            ready = task.agent is not None and not task.agent.is_full()
            changed, task.fetching = changed or ready != task.fetching, ready
        if changed:
            self.fetch_afresh()

    def fetch_afresh(self) -> None:
        self.fetched.clear()
        fetching = [task for task in self.tasks.values() if task.fetching]
        self.consumer.assign(
            [TopicPartition(t.topic, t.partition, t.offset if t.offset >= 0 else OFFSET_BEGINNING) for t in fetching]
        )

    def work(self, now: float) -> None:
        out: list[Output] = []
        batch = self.next_batch(out)
        busy = []
        for place, task in self.tasks.items():
            if task.agent is None:
                continue
            sent, messages = len(out), batch.get(place)
            if messages:
                task.agent.handle(messages, now, out)
                task.offset, task.drained = messages[-1].source.offset + 1, min(messages[-1].source.at, now)
            task.agent.poll(now, out)
            if messages or task.state.staged or len(out) > sent:
                busy.append(task)
        if now - self.ticked >= TICK:
            self.tick(now, out)
        if busy or out:
            commit(self.producer, self.consumer, busy, out)
            for task in busy:
                assert task.agent is not None
                task.agent.committed()

    def next_batch(self, out: list[Output]) -> dict[Place, list[Message]]:
        """Bounded in bytes, since one inbox message holds many events."""
        batch: dict[Place, list[Message]] = {}
        fetched, size = self.fetched, 0
        while fetched and size < BATCH_BYTES:
            raw = fetched.popleft()
            topic, partition = place = raw.topic(), raw.partition()
            if raw.error() is not None:
                self.on_event(raw, place, batch, out)
                continue
            value = raw.value()
            size += len(value or b"")
            messages = batch.get(place)
            if messages is None:
                messages = batch[place] = []
            source = Source(topic, partition, raw.offset(), raw.timestamp()[1] / 1000)
            messages.append(Message(source, raw.key(), value, raw.headers()))
        return batch

    def on_event(self, event: Any, place: Place, batch: dict[Place, list[Message]], out: list[Output]) -> None:
        error, task = event.error(), self.tasks.get(place)
        if error.code() == KafkaError._PARTITION_EOF:
            if task is not None:
                task.end = event.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET and task is not None:
            detail = f"{task.topic} [{task.partition}] no longer has offset {task.offset}; events may have been lost"
            log.error(detail)
            watch.report(self.plan, [Signal("offsets_lost", detail)], [], out)
            task.offset = -1
            batch.pop(place, None)
            self.fetch_afresh()
        else:
            raise KafkaException(error)

    def tick(self, now: float, out: list[Output]) -> None:
        self.ticked = now
        marks: dict[str, list[tuple[str, int, int, float]]] = {}
        for task in self.tasks.values():
            if task.stage.tick is not None:
                drained = now if task.end >= task.offset and task.end >= 0 else task.drained
                mark = (task.topic, task.partition, self.partitions[task.topic], drained)
                marks.setdefault(task.stage.topics[0], []).append(mark)
        for topic, marked in marks.items():
            tick = self.stages[topic].tick
            assert tick is not None
            tick(Tick(marked), now, out)
