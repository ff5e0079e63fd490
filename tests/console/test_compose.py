"""The compose file's console command, run natively."""

import shlex
import uuid
from pathlib import Path

from ruamel.yaml import YAML

from tests.console.site import Console, Visitor, words
from tests.servers.worker import Worker

ROOT = Path(__file__).parents[2]


def test_it_makes_a_login_once_and_waits_for_the_first_worker(brokers, tmp_path):
    topology, users = tmp_path / "demo.yaml", tmp_path / "users"
    topology.write_text((ROOT / "topology/demo.yaml").read_text().replace("echoless-demo", f"c{uuid.uuid4().hex[:8]}"))
    service = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]["console"]
    here = {"topology/demo.yaml": topology, "kafka:19092": brokers, "/state/users": users, "0.0.0.0": "127.0.0.1"}
    command = [here.get(word, word) for word in shlex.split(service["command"])]

    early = Console(command, tmp_path / "log")
    early.wait_until(lambda: "Waiting" in early.output())
    name, password = users.read_text().strip().split(":")
    with Worker(topology, brokers, tmp_path / "state"), early, Visitor(early) as visitor:
        assert "Password" in words(visitor.get("/"))
        visitor.sign_in(name, password).until("/", "Nothing needs you")
    assert password not in early.output() and users.stat().st_mode & 0o077 == 0

    with Console(command, tmp_path / "log") as again, Visitor(again) as visitor:
        assert "Sign out" in words(visitor.sign_in(name, password).get("/"))
