"""Transcripts of two-way syncs. Each runs unchanged in memory and through a worker on real Kafka."""

import pytest

pytest.register_assert_rewrite("tests.scenarios.transcript", "tests.scenarios.backends")
