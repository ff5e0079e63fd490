"""What `echoless run` does: check the cluster, then run a worker for each role until a signal comes."""

import gc
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from threading import Event

from echoless.agents.control import Control
from echoless.agents.pipeline import guard_stages
from echoless.delivery.service import Delivery, delivered
from echoless.engine import layout, notify, topics
from echoless.engine.cluster import Cluster
from echoless.engine.logs import configure_logs
from echoless.engine.monitor import Monitor
from echoless.engine.vitals import Vitals
from echoless.engine.watchdog import watchdog
from echoless.engine.worker import Worker
from echoless.errors import UsageError
from echoless.topology import Plan

Job = Callable[[Event], None]
"""Runs until the event is set."""


def launch(plan: Plan, brokers: str, state_dir: Path, role: str = "all", metrics: str = "auto") -> None:
    configure_logs()
    with Monitor(metrics) as monitor:
        cluster = Cluster(brokers, name=plan.name, logged=True)
        _, jobs = prepare(plan, cluster, state_dir, role, f"{plan.name}.guard", monitor)
        run_all(jobs, monitor.workers)


def prepare(
    plan: Plan, cluster: Cluster, state_dir: Path, role: str, group: str, monitor: Monitor | None = None
) -> tuple[Worker, list[Job]]:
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
    watched = []
    if role != "deliver":
        jobs += [guard.run, *notify.jobs(plan, cluster)]
        watched.append(guard.vitals)
    if role != "guard" and delivered(plan):
        deliverer = Worker(plan, cluster, state_dir, "deliver", delivery.stages)
        jobs.append(partial(delivery.run, deliverer.run))
        watched.append(deliverer.vitals)
    if monitor is not None:
        monitor.watch(plan, cluster, watched)
    return guard, jobs


def run_all(jobs: list[Job], workers: Sequence[Vitals]) -> None:
    """SIGTERM, SIGINT or the failure of one job ends them all cleanly."""
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    quiet_collector()
    with watchdog(stop, workers):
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
