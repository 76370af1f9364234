"""What is recorded, and the commands that read it."""

import os
import subprocess
from dataclasses import replace
from datetime import datetime, timedelta

import pexpect
import pytest

from apeira import RunnerResult, Usage, assistant, create_agent, entry, run, user
from apeira.testing import scripted
from apeira_gitstore import audit
from support import APEIRA, file_of, git, say


async def test_a_turn_records_its_model_cost_outcome_and_any_new_set_up(trip):
    path = await trip.path()
    done, failed = (e.data for e in path if e.type == "event" and "durationMs" in e.data)
    assert (done["model"], done["usage"]["input_tokens"]) == ("scripted", 50)
    assert (failed["model"], failed["error"]) == (
        "scripted",
        {"type": "ValueError", "message": "no luck"},
    )
    [(first, setup)] = [(e, e.meta["setup"]) for e in path if "setup" in e.meta]
    assert first.data["type"] == "function_call"
    assert setup["instructions"] == "Plan for any weather."
    assert [(each["name"], each["description"]) for each in setup["tools"]] == [
        ("get_weather", "The weather now.")
    ]
    assert done["setup"] == failed["setup"] == setup["digest"]
    assert sum("setup" in each.meta for each in await trip.path("rainy")) == 2


async def test_a_turn_keeps_its_set_up_when_another_lands_before_it(trip):
    await trip.rebase("main", "rainy")
    [*_, last] = await audit.select(trip.session_storage)
    assert last.turn.setup["instructions"] == "Plan for any weather."


async def test_dropping_the_instructions_is_recorded_and_so_is_a_runner_of_ones_own(trip):
    async def own(context):
        return RunnerResult([assistant("Plain.")], Usage(7, 1))

    await run(create_agent(runner=own, storage=trip.storage), user("Again."))
    [*_, last] = await audit.select(trip.session_storage)
    assert (last.turn.setup["instructions"], last.turn.setup["tools"]) == ("", [])
    assert (await audit.stats(trip.session_storage)).by_model["unknown"].input_tokens == 7


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ("--role user", "user user"),
        ("--role tool --role assistant", "call result assistant"),
        ("--tool get_weather", "call result"),
        ("--tool other", ""),
        ("--model scripted --role user --all", "user user user"),
        ("--model other", ""),
        ("--failed", "user event"),
        ("-n 2", "user event"),
        ("-n 0", ""),
        ("rainy -n 3", "state user assistant"),
        ("--since today --until today --role user", "user user"),
        ("--until yesterday", ""),
    ],
)
def test_log_filters(trip, as_json, options, kinds):
    assert [each["kind"] for each in as_json("log", *options.split())] == kinds.split()


async def test_grep_searches_instructions_and_not_the_form_of_an_entry(trip):
    await say(trip, "C:\\temp")
    store = trip.session_storage
    assert await audit.search(store, "content|role") == []
    assert [hit.line for hit in await audit.search(store, "for wet")] == ["Plan for wet weather."]


async def test_calls_inside_a_message_count_and_so_does_an_edited_version(repo, on_git):
    session = on_git(repo)
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    await session.storage.append(
        made := entry("input", {**assistant("Ten."), "tool_calls": [call]})
    )
    await session.fork("edited")
    (file := repo / file_of(repo, made)).write_text(file.read_text().replace("Ten.", "Nine."))
    git(repo, "commit", "-am", "Edit")
    store, where = session.session_storage, audit.Filter(tools=("pay",))
    found = await audit.select(store, where=where, everything=True)
    assert [each.text for each in found] == ["Nine.\npay({})", "Ten.\npay({})"]
    assert (await audit.stats(store)).total.tool_calls == 1


async def test_a_weekday_is_the_last_one_before_today(repo, on_git, cli):
    days = [datetime.now() - timedelta(days=back) for back in (9, 2, 0)]
    said = (
        replace(entry("input", user(f"on {day:%d}")), timestamp=int(day.timestamp() * 1000))
        for day in days
    )
    await on_git(repo).storage.append(*said)
    name = f"last {days[1]:%A}"
    [date, line] = cli("log", "--since", name, "--until", name).stdout.splitlines()
    assert (date[:10], line[-5:]) == (f"{days[1]:%Y-%m-%d}", f"on {days[1]:%d}")
    assert "3 hours ago" in cli("log", "--since", "whenever", check=False).stderr


def test_show_gives_an_entry_with_its_turn_and_hides_nothing(trip, cli, as_json):
    [answer] = as_json("log", "--role", "assistant")
    shown = cli("show", answer["entry"]["id"][:8]).stdout
    assert "It is 14 °C. <b>Bring</b> &#27;[2J a coat." in shown
    for fact in ("scripted", "50 in, 8 out", "done in", "get_weather", "Plan for any weather."):
        assert fact in shown
    assert as_json("show", "main")["turn"]["error"]["message"] == "no luck"
    assert as_json("show", "rainy")["branch"] == "rainy"


def test_diff(trip, cli, as_json):
    found = as_json("diff", "main", "rainy")
    assert [len(found[part]) for part in ("shared", "a", "b")] == [4, 2, 3]
    assert found["state"] == {"sky": {"b": "wet"}}
    assert cli("diff", "main", "rainy").stdout.endswith('sky: (unset) → "wet"\n')


async def test_grep_finds_decoded_text_once_wherever_it_is(trip, repo, on_git, cli, as_json):
    await trip.merge("rainy")
    other = on_git(repo, namespace="other")
    await other.storage.clear()
    await say(other, "line one\nan abandoned Museum")
    await other.checkout("main")
    assert [hit["kind"] for hit in as_json("grep", "Tromsø")] == ["call"]
    assert [hit["line"] for hit in as_json("grep", "-i", "museum")] == [
        "Visit a museum.",
        "an abandoned Museum",
    ]
    assert cli("grep", "-F", "**14").stdout.startswith("main  ")
    assert cli("grep", "turn.start|input_text", check=False).returncode == 1
    assert "not a regular expression" in cli("grep", "(", check=False).stderr


async def test_stats_count_shared_and_copied_history_once(trip, as_json, cli):
    await trip.rebase("rainy", "main")
    totals = {"turns": 3, "failures": 1, "tool_calls": 1, "input_tokens": 90, "output_tokens": 12}
    totals |= {"cached_tokens": 0, "reasoning_tokens": 0, "cost": 0, "unpriced_tokens": 102}
    today = f"{datetime.now():%Y-%m-%d}"
    assert as_json("stats") == {
        "total": totals,
        "by_model": {"scripted": totals},
        "by_day": {today: totals},
        "groups": {},
    }
    assert cli("stats").stdout.splitlines()[-1].split() == [
        "Total",
        "3",
        "1",
        "1",
        "90",
        "0",
        "12",
        "0",
        "unknown",
    ]


async def test_ls(trip, repo, on_git, cli, as_json):
    await say(on_git(repo, namespace="ticket"), "My order\nis late.")
    found = [(e["branch"], e["entries"], e["first_words"], e["is_head"]) for e in as_json("ls")]
    assert found == [
        ("ticket/main", 1, "My order is late.", False),
        ("main", 5, "What is the weather?", True),
        ("rainy", 7, "What is the weather?", False),
    ]
    assert cli("ls").stdout.splitlines()[1].startswith("* main")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_the_pager_and_colour(trip, repo, cli, no_color):
    env = {**os.environ, "PAGER": "sed s/^/paged:/", "TERM": "xterm", "NO_COLOR": no_color}
    shown = pexpect.run(f"{APEIRA} -C {repo} log", env=env).decode()
    assert "paged:" in shown
    assert ("\x1b[" in shown) != bool(no_color)
    assert not {"\x1b", "paged:"} & {
        *cli("log", env=env).stdout.split(),
        *cli("log", env=env).stdout,
    }


@pytest.mark.parametrize("command", ["grep x", "log --json", "log --role user"])
async def test_a_closed_pipe_is_quiet(repo, on_git, command):
    await say(on_git(repo), *["x" * 200] * 1000)
    done = subprocess.run(
        f"{APEIRA} -C {repo} {command} | head -1", shell=True, capture_output=True
    )
    assert (done.stdout.count(b"\n"), done.stderr) == (1, b"")


def test_the_shell_completes_commands_and_branches(trip, repo, cli):
    def completions(words):
        env = {"_APEIRA_COMPLETE": "bash_complete", "COMP_WORDS": f"apeira {words}"}
        env |= {"COMP_CWORD": str(len(words.split())), **os.environ}
        return subprocess.run([APEIRA], env=env, capture_output=True, text=True).stdout.split()

    assert completions("gr") == ["plain,grep"]
    assert completions(f"-C {repo} diff main ra") == ["plain,rainy"]


async def test_long_work_reports_progress(trip):
    steps = []
    await trip.session_storage.conversation("other").update_info(title="Other")
    await audit.search(trip.session_storage, "x", progress=lambda *step: steps.append(step))
    assert steps == [(1, 2), (2, 2)]


async def test_a_failure_with_no_answer_names_its_model_to_git(repo, on_git):
    with pytest.raises(ValueError, match="no luck"):
        await run(
            create_agent(runner=scripted(ValueError("no luck")), storage=on_git(repo).storage),
            user("Hi"),
        )
    assert "Model: scripted" in git(repo, "log", "-1")
