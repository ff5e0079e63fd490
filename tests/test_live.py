"""A short form of `make bench-live`."""

from benchmarks.live import run


def test_killing_a_worker_and_deleting_its_state_loses_and_repeats_nothing(brokers, tmp_path):
    figures, misses = run(brokers, tmp_path, 2000, quiet=1)
    assert misses == dict.fromkeys(misses, 0)
    assert figures["changes undecided at the kill"] > 0
    assert figures["writes"] > 1000
