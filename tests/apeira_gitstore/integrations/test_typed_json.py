"""Typed JSON gives back what it was given, and runs nothing that a repository names."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

from apeira.backend import json_copy
from apeira_gitstore.integrations.typed_json import TypedJson
from support import raises
from support.typed_values import VALUES, Box, Size

CODEC = TypedJson()


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_round_trip(value):
    back = CODEC.decode(json_copy(CODEC.encode(value), "value"))
    assert (back, repr(back)) == (value, repr(value))


@pytest.mark.parametrize(
    "name", ["os:system", "subprocess:Popen", "builtins:eval", "antigravity:fly", "os:path.os", "x"]
)
def test_nothing_is_imported_or_called(name, tmp_path):
    with raises("invalid_entry"):
        CODEC.decode({"$type": name, "value": {"args": ["touch", str(tmp_path / "ran")]}})
    assert not (tmp_path / "ran").exists()
    assert "antigravity" not in sys.modules


def test_no_constructor_runs():
    made = []

    @dataclass
    class Local:
        size: int

        def __post_init__(self):
            self.double = 2 * self.size
            made.append(self)

    assert [vars(CODEC.decode(CODEC.encode(Local(1))))] == [vars(each) for each in made]


def test_a_field_that_was_added_since_gets_its_default():
    stored = CODEC.encode(Box(Size.SMALL, [1]))
    del stored["value"]["points"]
    assert CODEC.decode(stored) == Box(Size.SMALL)


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with raises("invalid_entry", "holds itself"):
        CODEC.encode(loop)


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("langgraph", "langgraph"),
        ("pydantic_ai", "pydantic_ai"),
        ("claude_agent_sdk", "claude_agent_sdk"),
        ("openai_agents", "agents"),
    ],
)
def test_a_missing_extra_is_named(module, package):
    script = f"import sys; sys.modules[{package!r}] = None; import apeira_gitstore.{module}"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert error.endswith(f"pip install 'apeira[{module.replace('_', '-')}]'\n")
