from tests.chaos.faults import FAULTS
from tests.chaos.run import Run, draw, three_brokers

# The least that a broker allows, to shorten the wait for a dead worker.
QUICK = {"ECHOLESS_KAFKA_SESSION_TIMEOUT_MS": "6000", "ECHOLESS_KAFKA_TOPIC_METADATA_REFRESH_INTERVAL_MS": "3000"}


def test_one_effect(brokers, tmp_path):
    run = Run(brokers, tmp_path, workers=1, partitions=2, env=QUICK)
    verdict = run.go(["die before finish", "rewind group"], 2000)
    assert verdict.figures["changes"] >= 2000
    assert verdict.misses == {}, verdict.exits


def test_the_harness_fails_if_state_is_written_before_the_commit(brokers, tmp_path):
    run = Run(brokers, tmp_path, workers=1, partitions=2, env=QUICK | {"CHAOS_STATE_FIRST": "1"})
    misses = run.go(["die before finish"], 2000).misses
    assert {"writes lost", "events with no decision"} <= misses.keys()


def test_every_kind_of_fault_on_three_brokers(tmp_path):
    with three_brokers() as kafka:
        run = Run(kafka.brokers, tmp_path, kafka=kafka, env=QUICK)
        verdict = run.go(draw(list(FAULTS), len(FAULTS), seed=0), 10_000)
    assert verdict.figures["changes"] >= 10_000
    assert verdict.misses == {}, verdict.exits
