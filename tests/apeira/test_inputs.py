import subprocess
import sys
from importlib import import_module

import pytest

from apeira import assistant, developer, entry, mem, system, to_agent_input, user
from support import raises


@pytest.mark.parametrize("helper", [user, system, developer])
def test_a_helper_takes_text_or_parts(helper):
    parts = [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]
    assert helper("Hi") == {"type": "message", "role": helper.__name__, "content": "Hi"}
    assert helper(parts)["content"] == parts


def test_assistant_text_is_wrapped_in_a_part():
    assert assistant("Hi")["content"] == [{"type": "output_text", "text": "Hi"}]


def test_only_inputs_reach_the_model():
    entries = [entry("state", {}), entry("input", user("Hi")), entry("event", {"type": "x"})]
    assert to_agent_input(entries) == [user("Hi")]


@pytest.mark.parametrize(
    "item",
    [
        "Hello",
        {"role": "robot", "content": "x"},
        {"role": "user"},
        {"role": "user", "content": [{"type": "input_text"}]},
        {"type": "user", "content": "x"},
        {"role": "user", "content": ["x"]},
        {"role": "user", "content": "x", "tool_calls": 3},
        {"role": "assistant", "content": "x", "tool_calls": [{}]},
        {"type": "function_call", "name": "f", "call_id": "1", "arguments": {}},
        {"type": "function_call_output", "call_id": "1", "output": 3},
    ],
)
async def test_what_no_model_could_read_is_refused(item):
    with raises("invalid_entry", "not an input"):
        await mem().append(entry("input", item))


@pytest.mark.parametrize(
    "name", ["apeira", "apeira.backend", "apeira_gitstore", "apeira_gitstore.audit"]
)
def test_the_public_names_are_listed(name):
    package = import_module(name)
    imported_late = " ".join(package._NAMES.values()).split()
    assert set(imported_late) == set(package.__all__) - {"late_imports", "render_page"}
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_the_runtime_loads_neither_git_nor_slow_libraries():
    script = "import sys, apeira, apeira.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"apeira_gitstore", "dulwich", "httpx", "pydantic", "click"} & set(loaded)
