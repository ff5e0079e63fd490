"""What `echoless run` does: check the cluster, then run a worker for each role until a signal comes."""

import gc
import signal
import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from threading import Event

import structlog

from echoless.agents.control import Control
from echoless.agents.pipeline import guard_stages
from echoless.delivery.service import Delivery, delivered
from echoless.engine import layout, notify, topics
from echoless.engine.cluster import Cluster
from echoless.engine.worker import Worker
from echoless.errors import UsageError
from echoless.topology import Plan

Job = Callable[[Event], None]
"""Runs until the event is set."""


def launch(plan: Plan, brokers: str, state_dir: Path, role: str = "all") -> None:
    configure_logs()
    run_all(prepare(plan, Cluster(brokers, name=plan.name), state_dir, role, f"{plan.name}.guard")[1])


def prepare(plan: Plan, cluster: Cluster, state_dir: Path, role: str, group: str) -> tuple[Worker, list[Job]]:
    """Make the cluster ready, and give the guard's worker and this role's jobs. `group` is the guard's."""
    if role == "deliver" and not delivered(plan):
        raise UsageError("there is nothing to deliver: no system has a `deliver` block")
    joined = None if role == "deliver" else group
    known = layout.check(cluster, plan, joined)
    delivery, control = Delivery(plan), Control(plan.topics.control)
    topics.ensure(cluster, plan, guard_stages(plan, control) + delivery.stages(plan, control))
    layout.pin(cluster, plan, joined, known)
    guard = Worker(plan, cluster, state_dir, "guard", guard_stages)
    jobs: list[Job] = []
    if role != "deliver":
        jobs += [guard.run, *notify.jobs(plan, cluster)]
    if role != "guard" and delivered(plan):
        jobs.append(partial(delivery.run, Worker(plan, cluster, state_dir, "deliver", delivery.stages).run))
    return guard, jobs


def run_all(jobs: list[Job]) -> None:
    """SIGTERM, SIGINT or the failure of one job ends them all cleanly."""
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    quiet_collector()
    run_until(stop, jobs)


def run_until(stop: Event, jobs: list[Job]) -> None:
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stop) for job in jobs]
        # The signal may reach another thread, and then its handler runs only once this one wakes.
        while not stop.is_set() and not wait(running, 0.2, FIRST_COMPLETED).done:
            pass
        stop.set()
    for job in running:
        job.result()


def quiet_collector() -> None:
    """A batch is many short-lived containers and no cycles, so frequent collections would find nothing."""
    gc.freeze()
    gc.set_threshold(500_000)


def configure_logs() -> None:
    """One JSON object to a line, or plain lines for a person at a terminal."""
    render = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), render],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
