"""Judges a run by what the topics hold, as a `read_committed` reader sees them. It shares no code with Echoless."""

from collections import Counter

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

OTHER = {"crm": "erp", "erp": "crm"}


def read(brokers, topic, partitions=None):
    """Every committed message, with the workers stopped."""
    settings = {"bootstrap.servers": brokers, "log_level": 2}
    admin = AdminClient(settings)
    numbers = partitions or admin.list_topics(topic, timeout=60).topics[topic].partitions
    asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}
    answers = admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=60)
    ends = {at.partition: answer.result().offset for at, answer in answers.items()}
    reading = {"isolation.level": "read_committed", "enable.partition.eof": True, "enable.auto.commit": False}
    quick = {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 5}
    consumer = Consumer(settings | reading | quick | {"group.id": "checker"})
    try:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in ends])
        while ends:
            first = consumer.consume(1, 120)
            if not first:
                raise TimeoutError(f"{topic} cannot be read to its end")
            for message in first + consumer.consume(10_000, 0):
                if message.error() is None:
                    yield message
                elif message.error().code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(message.error())
                elif message.offset() >= ends.get(message.partition(), 0):
                    ends.pop(message.partition(), None)
    finally:
        consumer.close()


def implied(brokers, name):
    """From the source topics alone: the write that each edit must make, and the outcome that each message must get."""
    writes, outcomes = {}, {}
    for system, target in OTHER.items():
        topic, seen = f"{name}.{system}.changes", set()
        for message in read(brokers, topic):
            try:
                change = orjson.loads(message.value())
            except orjson.JSONDecodeError:
                outcome = "rejected"
            else:
                event_id = change["event_id"]
                outcome = "duplicate" if event_id in seen else "echo" if event_id.startswith("echo") else "passed"
                seen.add(event_id)
                if outcome == "passed":
                    writes[event_id] = target, change["key"], change["data"]["name"], change["version"]
            outcomes[topic, message.partition(), message.offset()] = outcome
    return writes, outcomes


def judge(brokers, name, rewound, exactly_once):
    """Returns figures, and counts of what went wrong.

    `rewound` lists the source offsets that the group was made to read again: (topic, partition, range). Without
    `exactly_once`, a write may come again unchanged, and an event may be decided again.
    """
    writes, outcomes = implied(brokers, name)
    figures = {"changes": len(outcomes), "writes due": len(writes)}
    wrong = judge_writes(brokers, name, writes, exactly_once, figures)
    wrong |= judge_decisions(brokers, name, outcomes, rewound, exactly_once)

    invalid = {place for place, outcome in outcomes.items() if outcome == "rejected"}
    letters = [orjson.loads(message.value()) for message in read(brokers, f"{name}.dead-letter")]
    cases = {letter["case_id"]: letter["source"] and place_of(letter) for letter in letters}
    wrong["dead letters missing"] = len(invalid - set(cases.values()))
    wrong["dead letters uncalled for"] = len(cases) - len(invalid & set(cases.values()))
    return figures, wrong


def judge_writes(brokers, name, due, exactly_once, figures):
    first, versions, ids, count = {}, {}, set(), Counter()
    for system in OTHER:
        for message in read(brokers, f"{name}.{system}.writes"):
            write = orjson.loads(message.value())
            event_id, key = write["event_id"], write["key"]
            if event_id in first:
                count["repeated" if first[event_id] == hash(message.value()) else "changed"] += 1
                continue
            first[event_id] = hash(message.value())
            ids.add(write["write_id"])
            if due.get(event_id, ())[:3] != (system, key, write["data"].get("name")):
                count["uncalled for"] += 1
                continue
            count["out of order"] += due[event_id][3] < versions.get(key, 0)
            versions[key] = due[event_id][3]
    wrong = {"writes lost": len(due.keys() - first.keys())}
    (wrong if exactly_once else figures)["writes repeated"] = count["repeated"]
    return wrong | {
        "writes repeated with another ID or content": count["changed"],
        "writes uncalled for": count["uncalled for"],
        "writes out of order": count["out of order"],
        "write IDs used twice": len(first) - len(ids),
    }


def judge_decisions(brokers, name, due, rewound, exactly_once):
    allowed = Counter((topic, partition, offset) for topic, partition, offsets in rewound for offset in offsets)
    undecided, wrongly, again = dict(due), 0, 0
    for message in read(brokers, f"{name}.decisions"):
        decision = orjson.loads(message.value())
        place = decision["source"] and place_of(decision)
        if place in undecided:
            wrongly += undecided.pop(place) != decision["outcome"]
        elif place not in due:
            wrongly += 1
        elif allowed[place] and decision["outcome"] == ("rejected" if due[place] == "rejected" else "duplicate"):
            allowed[place] -= 1
        else:
            again += 1
    wrong = {"events with no decision": len(undecided), "events decided wrongly": wrongly}
    return wrong | ({"events decided twice": again} if exactly_once else {})


def place_of(message):
    source = message["source"]
    return source["topic"], source["partition"], source["offset"]
