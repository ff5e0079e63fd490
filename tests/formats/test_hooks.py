import json

import pytest
from typer.testing import CliRunner

from echoless import Guard
from echoless.cli import app
from echoless.topology import TopologyError, load
from tests.formats.decoding import on, outcomes, topology

HOOKS = """
def lines(value, key, headers):
    for line in value.decode().splitlines():
        number, name = line.split(",")
        yield {"event_id": int(number), "entity": "item", "key": key.decode(), "data": {"name": name}}

def nan(value, key, headers):
    return {"event_id": 1, "entity": "item", "key": 1, "data": {"name": float("nan")}}

def company(name):
    if name == "secret":
        raise ValueError(name)
    return name.removesuffix(" Ltd")
"""


@pytest.fixture
def written(tmp_path):
    def write(**settings):
        (tmp_path / "hooks.py").write_text(HOOKS)
        (tmp_path / "broken.py").write_text("1 / 0")
        path = tmp_path / "topology.yaml"
        path.write_text(json.dumps(topology({"name": {"type": "text", "normaliser": "hooks:company"}}, **settings)))
        return path

    return write


def test_a_decoder_gives_events_and_a_normaliser_decides_only_equality(written):
    published = Guard(written(decoder="hooks:lines")).feed("src", "1,Acme Ltd\n2,Acme\n3,Other Ltd", key="7")
    assert outcomes(published) == ["passed", "unchanged", "passed"]
    assert on("dst", published) == [{"name": "Acme Ltd"}, {"name": "Other Ltd"}]


@pytest.mark.parametrize(
    ("hook", "value", "detail"),
    [
        ("lines", "secret,x", "the hook hooks:lines raised ValueError"),
        ("lines", "1,secret", "name: the hook hooks:company raised ValueError"),
        ("nan", "x", "the hook hooks:nan gave something that JSON cannot hold"),
    ],
)
def test_a_hook_that_fails_gives_a_dead_letter_that_quotes_no_value(written, hook, value, detail):
    published = Guard(written(decoder=f"hooks:{hook}")).feed("src", value, key="7")
    assert on("t.dead-letter", published, "detail") == [detail]


@pytest.mark.parametrize(
    ("hook", "problem"),
    [
        ("hooks:nope", "no function"),
        ("absent:f", "no module"),
        ("broken:f", "ZeroDivisionError"),
        ("f", "module:function"),
    ],
)
def test_check_reports_a_hook_that_cannot_be_imported(written, hook, problem):
    with pytest.raises(TopologyError, match=problem):
        load(written(decoder=hook))
    assert problem in CliRunner().invoke(app, ["check", str(written(decoder=hook)), "--format", "json"]).stdout
