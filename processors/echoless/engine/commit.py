"""The order of a commit. This is the one place that makes anything durable."""

import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition

from echoless.agents.base import Output
from echoless.engine.cluster import TIMEOUT, Cluster, Place
from echoless.engine.task import CHECKPOINT, Task
from echoless.topology import Plan


def commit(producer: Producer, consumer: Consumer, tasks: list[Task], out: list[Output]) -> None:
    """Outputs, changelog and offsets in one Kafka transaction, and only then the local stores.

    After any error the outcome is unknown. The caller must drop the producer and all staged state, and learn the truth
    from Kafka.
    """
    producer.begin_transaction()
    send(producer, out)
    for task in tasks:
        if task.disk is not None:
            log_state(producer, task)
    # Offsets are what the group fences, so they go with every change of state, even one that no message brought.
    offsets = [TopicPartition(task.topic, task.partition, task.offset) for task in tasks if task.offset >= 0]
    if offsets:
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), TIMEOUT)
    producer.commit_transaction()
    for task in tasks:
        if task.disk is not None:
            task.save(task.logged)


def send(producer: Producer, out: Iterable[Output]) -> None:
    """An error here must end the transaction: Kafka would commit it without the message."""
    produce: Callable[..., Any] = producer.produce
    for topic, partition, key, value, headers in out:
        if headers is None:
            produce(topic, value, key, partition)
        else:
            produce(topic, value, key, partition, headers=headers)


def log_state(producer: Producer, task: Task) -> None:
    topic, partition = task.log
    produce = partial(producer.produce, topic)
    for key, value in task.state.staged.items():
        produce(value, key, partition)
    checkpoint = task.checkpoint()
    produce(checkpoint, CHECKPOINT, partition, on_delivery=task.note_logged)
    task.state.put(CHECKPOINT, checkpoint)


def publish(cluster: Cluster, plan: Plan, batches: Iterable[list[Output]]) -> dict[Place, int]:
    """For commands, which consume nothing: each batch is sent whole or not at all.

    Returns the offset after the last message sent to each partition.
    """
    producer = cluster.producer(f"{plan.name}.command.{uuid.uuid4().hex}")
    reached: dict[Place, int] = {}

    def note(error: Any, message: Any) -> None:
        if error is None:  # Otherwise the commit fails.
            reached[message.topic(), message.partition()] = message.offset() + 1

    for out in batches:
        producer.begin_transaction()
        for topic, partition, key, value, headers in out:
            producer.produce(topic, value, key, partition, on_delivery=note, headers=headers or [])
        producer.commit_transaction()
    return reached
