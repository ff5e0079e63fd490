"""`echoless init` and `echoless check`."""

import json
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from echoless.cli import app

SHOP = Path(__file__).parents[2] / "topology" / "shop.yaml"


def run(*args, **options):
    return CliRunner().invoke(app, list(map(str, args)), **options)


def test_init_writes_a_topology_that_passes_and_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (run("init").exit_code, run("check").exit_code) == (0, 0)
    Path("topology.yaml").write_text("mine")
    again = run("init")
    assert (again.exit_code, Path("topology.yaml").read_text()) == (1, "mine")
    assert "already exists" in again.stderr


def test_init_pipes_into_check():
    assert run("check", "-", input=run("init", "-").stdout).exit_code == 0


def test_check_prints_who_may_write_what():
    rows = [" ".join(line.split()) for line in run("check", SHOP).stdout.splitlines()]
    assert "customer (record): created by crm, erp; deleted by erp" in rows
    assert "email email edits sets at creation -" in rows
    assert "credit decimal receives edits -" in rows
    assert "name text edits edits prefer crm > erp" in rows
    email = json.loads(run("check", SHOP, "--format", "json").stdout)["entities"]["customer"]["fields"]["email"]
    assert (email["edit_by"], email["initial_by"]) == (["crm"], ["erp"])


def test_check_gives_mistakes_as_json():
    result = run("check", "-", "--format", "json", input=SHOP.read_text().replace("name: shop", "name: a b"))
    [mistake] = json.loads(result.stdout)["mistakes"]
    assert (result.exit_code, mistake["line"], mistake["column"], mistake["path"]) == (1, 2, 7, "name")


def test_a_users_error_is_one_line_on_stderr(tmp_path):
    command = [sys.executable, "-m", "echoless", "check", "gone.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "gone.yaml: cannot be read: No such file or directory\n"
