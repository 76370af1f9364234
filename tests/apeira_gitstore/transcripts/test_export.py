import json

import pytest
from markdown_it import MarkdownIt

from apeira import assistant, create_agent, create_session, entry, jsonl, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import git_storage
from apeira_gitstore.transcripts.exporting import export
from support import FIXTURES, apeira, code_repository, raises, said, say
from support.strict_server import check_chat


@pytest.fixture
async def talked(repo, on_git):
    def add(a: int):
        """Adds."""

    session = on_git(repo)
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    runner = scripted([thought, tool_call("add", a=1)], "One.", "Two.", ValueError("no luck"))
    agent = create_agent(
        runner=runner,
        instructions="Be brief.",
        storage=session.storage,
        plugins=[session.plugin],
        tools=[tool(add)],
    )
    await run(agent, user("Add \u2028."))
    await session.fork("empty", from_=(await session.path())[2].id, checkout=False)
    await session.fork("side")
    agent.state.set({"n": 2})
    await run(agent, user("More."))
    await session.checkout("main")
    with pytest.raises(ValueError, match="no luck"):
        await run(agent, user("Fail."))
    await session.merge("side")
    await say(session, "Unanswered.")
    return session


async def test_apeira_is_lossless_even_where_an_id_follows_two_histories(
    talked, repo, store, tmp_path
):
    file = tmp_path / "out.jsonl"
    apeira("-C", repo, "export", "--format", "apeira", "-o", file)
    await store.take(file)
    assert await store.entries() == {name: await talked.path(name) for name in await talked.refs()}
    assert await store.session.head() == await talked.head()
    assert await said(create_session(jsonl(file)), "side") == await said(talked, "side")
    assert "0 conversations; 1 already" in apeira("-C", repo, "import", file).stdout

    await say(talked, "Later.")
    await talked.fork("new", from_="side")
    apeira("-C", repo, "export", "--format", "apeira", "-o", file)
    assert (await store.take(file)).changed == [("", 1, ["main", "new"])]
    assert await store.entries() == {name: await talked.path(name) for name in await talked.refs()}


async def test_an_agents_flat_log_gets_a_namespace_in_a_store_that_is_in_use(store, tmp_path):
    await store.session.fork("main")
    await say(store.session, "Mine.")
    await run(
        create_agent(runner=scripted("Hello."), storage=jsonl(tmp_path / "a.jsonl")), user("Hi.")
    )
    [imported] = (await store.take(tmp_path / "a.jsonl")).changed
    assert await said(store.session, f"{imported.namespace}/main") == ["Hi.", "Hello."]
    assert await said(store.session) == ["Mine."]


def test_openai_is_fit_for_fine_tuning(talked, repo):
    lines = apeira("-C", repo, "export", "--format", "openai", "--all").stdout.split("\n")[:-1]
    main, _ = map(json.loads, lines)
    check_chat(main, issued=set())
    roles = "system user assistant tool assistant user user assistant"
    assert [each["role"] for each in main["messages"]] == roles.split()
    assert main["tools"][0]["function"]["description"] == "Adds."
    assert (
        "no assistant reply"
        in apeira("-C", repo, "export", "empty", "--format", "openai", check=False).stderr
    )


def test_what_came_from_openais_format_goes_back_the_same(repo):
    apeira("-C", repo, "import", FIXTURES / "weather.jsonl")
    exported = json.loads(apeira("-C", repo, "export", "--format", "openai").stdout)
    for message in (original := json.loads((FIXTURES / "weather.jsonl").read_text()))["messages"]:
        message.setdefault("content", None)
    assert exported == original


def test_weights_names_and_the_older_functions_are_exported(repo, write):
    messages = [
        {"role": "user", "content": "Hi.", "name": "guest"},
        {"role": "assistant", "content": "Do not learn this.", "weight": 0},
        {"role": "assistant", "content": "Hello."},
    ]
    apeira("-C", repo, "import", write([{"messages": messages, "functions": [{"name": "f"}]}]))
    exported = json.loads(apeira("-C", repo, "export", "--format", "openai").stdout)
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert exported == {"messages": messages, "tools": tools}


async def test_in_markdown_text_poses_as_no_speaker_and_runs_as_no_html(repo, on_git):
    texts = [
        "**Bold**\n## Assistant\n```\nopen",
        "<script>x</script>\n```",
        "![](//host.invalid/a)",
    ]
    await on_git(repo).storage.append(
        *(entry("input", user(t)) for t in texts), entry("input", assistant("Bye."))
    )
    parser, text = MarkdownIt(), apeira("-C", repo, "export", "--format", "markdown").stdout
    headings = [t for t in parser.parse(text) if (t.tag, t.nesting, t.level) == ("h2", 1, 0)]
    html = parser.render(text)
    assert (len(headings), "<strong>Bold" in html, "<script" in html, "<img" in html) == (
        4,
        True,
        False,
        False,
    )


async def test_a_repository_of_code_is_not_exported_as_an_empty_log(tmp_path):
    with raises("conflict", "other than conversations"):
        await export(git_storage(code_repository(tmp_path / "code")), "apeira")
