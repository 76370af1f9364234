"""The examples in the README and the manual run, each page as one program."""

import inspect
import re
import runpy
import subprocess
import sys
from importlib import import_module

import pytest

from support import FIXTURES, PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]

WITH_TOP_LEVEL_AWAIT = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, {"__name__": "__main__"}):
    asyncio.run(coroutine)
"""


def examples(page, language):
    return "\n".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()))


@pytest.fixture
def execute(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")  # The OpenAI Agents SDK insists on one.

    def execute(*command, stdin=""):
        done = subprocess.run(command, input=stdin, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return execute


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples(page, execute):
    done = execute(
        sys.executable, "-Werror", "-c", WITH_TOP_LEVEL_AWAIT, stdin=examples(page, "python")
    )
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("tutorial.md", "Test User: user: Find a tram."),
        ("cli.md", "backup.jsonl with 1 branch"),
        ("sync.md", "received 2 entries, sent 2 entries"),
        ("audit.md", "each is there unchanged"),
        ("viewer.md", "history.html"),
        ("secrets.md", "Deploy with [redacted"),
        ("operations.md", "each is there unchanged"),
        ("import.md", "## Assistant"),
    ],
)
@pytest.mark.slow
def test_the_command_line_examples(execute, page, expected, tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    assert expected in execute("sh", "-ec", examples(PROJECT / "docs" / page, "sh")).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or f"#-{anchor}\n" in target.read_text().lower().replace(" ", "-")


@pytest.mark.parametrize("name", ["commands", "api"])
def test_a_generated_reference_is_up_to_date(name):
    reference = runpy.run_path(PROJECT / f"docs/{name}.py")["reference"]()
    assert (PROJECT / f"docs/{name}.md").read_text() == reference, f"run docs/{name}.py"


def test_every_public_function_has_a_docstring():
    for module in map(import_module, runpy.run_path(PROJECT / "docs/api.py")["MODULES"]):
        values = {name: getattr(module, name) for name in module.__all__}
        assert [name for name, e in values.items() if inspect.isfunction(e) and not e.__doc__] == []


def test_troubleshooting_quotes_messages_that_exist():
    files = [*PROJECT.glob("apeira*/**/*.py"), *PROJECT.glob("apeira*/**/*.sh")]
    source = re.sub(r'"\s*\n\s*f?"', "", "".join(each.read_text() for each in files))
    quoted = re.findall(r'\*\*"(.+?)"\*\*', (PROJECT / "docs/troubleshooting.md").read_text())
    assert quoted
    assert [each for each in quoted if each not in source] == []
