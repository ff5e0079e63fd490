import uuid
from contextlib import ExitStack

import pytest

from tests.scenarios.backends import InMemory, OnKafka
from tests.scenarios.transcript import Sync, topology

# What each backend with a worker adds to `echoless run`.
WORKERS = {"kafka": [], "faust": ["--engine", "faust"]}


@pytest.fixture(scope="package")
def worker(request, tmp_path_factory):
    """Starts a backend's one worker when it is first asked for, on a topology with every scenario's entity."""
    tests = {item.function for item in request.session.items if "sync" in getattr(item, "fixturenames", ())}
    tests = sorted((test for test in tests if hasattr(test, "entity")), key=lambda test: test.__name__)
    running = {}

    def start(name, brokers):
        if name not in running:
            shared = topology(f"scenarios{uuid.uuid4().hex[:8]}", tests)
            running[name] = stack.enter_context(OnKafka(shared, brokers, tmp_path_factory.mktemp(name), WORKERS[name]))
        return running[name]

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=["memory", *WORKERS])
def sync(request, worker):
    if request.param == "memory":
        backend = InMemory(topology("scenarios", [request.function]))
    else:
        backend = worker(request.param, request.getfixturevalue("brokers"))
    return Sync(backend, request.function, key=uuid.uuid4().hex[:8])
