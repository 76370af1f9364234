"""Which package may import what, late imports included."""

import ast

import pytest

from support import PROJECT


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


@pytest.mark.parametrize(
    ("modules", "only_in"),
    [
        ({"apeira_gitstore", "dulwich", "subprocess", "watchfiles"}, "apeira_gitstore/"),
        ({"dulwich"}, "apeira_gitstore/repo/"),
        ({"click", "rich"}, "apeira_gitstore/cli/"),
        ({"agents"}, "apeira_gitstore/openai_agents.py"),
    ],
)
def test_imports_stay_in_their_layer(modules, only_in):
    sources = [*PROJECT.glob("apeira/**/*.py"), *PROJECT.glob("apeira_gitstore/**/*.py")]
    users = [str(each.relative_to(PROJECT)) for each in sources if modules & {*imported_by(each)}]
    assert users
    assert [each for each in users if not each.startswith(only_in)] == []
