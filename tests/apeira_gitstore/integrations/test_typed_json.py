"""Typed JSON gives back what it was given, and runs nothing that a repository names."""

import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, PrivateAttr, RootModel, create_model

from apeira.backend import json_copy
from apeira_gitstore.integrations.typed_json import TypedJson
from support import raises
from support.typed_values import VALUES, Box, Size

CODEC = TypedJson()


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_round_trip(value):
    back = CODEC.decode(json_copy(CODEC.encode(value), "value"))
    assert (back, repr(back)) == (value, repr(value))


class Tags(RootModel[Any]):
    pass


class Private(BaseModel):
    _note: Any = PrivateAttr(None)


class Labelled(list):
    __slots__ = ("label",)


def holding(holder, name, value):
    setattr(holder, name, value)
    return holder


SUBCLASSES = {
    kind: type(f"My{kind.__name__}", (kind,), {})
    for kind in (dict, list, set, tuple, str, int, float, bytes, frozenset)
}
KEYS = (
    st.text(st.characters(codec=None), max_size=3)
    | st.integers()
    | st.binary(max_size=3)
    | st.floats(allow_nan=False)
)


def containers(inner):
    lists, dicts, sets = (
        st.lists(inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.sets(KEYS, max_size=1),
    )
    plain = lists | lists.map(tuple) | dicts | sets | sets.map(frozenset)
    return st.one_of(
        plain,
        (plain | KEYS).map(lambda each: SUBCLASSES[type(each)](each)),
        dicts.map(OrderedDict),
        dicts.map(lambda each: defaultdict(list, each)),
        sets.map(Counter),
        inner.map(Tags),
        inner.map(lambda each: holding(Private(), "_note", each)),
        lists.map(lambda each: holding(Labelled(each), "label", "a")),
    )


def shape(value):
    """Give the types at every depth, and what equality does not look at."""
    extra = [getattr(value, name, None) for name in ("label", "default_factory")]
    if isinstance(value, BaseModel):
        return type(value), shape(value.root if isinstance(value, Tags) else value._note)
    if isinstance(value, dict):
        return type(value), extra, [*map(shape, value.items())]
    is_container = isinstance(value, list | tuple | set | frozenset)
    return type(value), extra, [*map(shape, value)] if is_container else value


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.recursive(KEYS | st.none() | st.just("a\ud800"), containers, max_leaves=8))
def test_what_is_accepted_reads_back_equal_and_of_its_type(value):
    back = CODEC.decode(json_copy(CODEC.encode(value), "value"))
    assert (back, shape(back)) == (value, shape(value))


@pytest.mark.parametrize(
    "value", [object(), defaultdict(lambda: 1), sys.version_info, create_model("M", cls=(int, 1))()]
)
def test_what_could_not_be_read_back_is_refused(value):
    with raises("invalid_entry", "cannot be stored"):
        CODEC.encode(value)


def test_a_root_model_as_release_0_3_stored_it():
    assert CODEC.decode({"$type": f"{__name__}:Tags", "value": {"root": ["a"]}}) == Tags(["a"])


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
