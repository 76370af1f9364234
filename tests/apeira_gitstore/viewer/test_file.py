"""What a written page holds, and where it goes."""

import pytest
from playwright.async_api import expect

from apeira import SessionError, create_session
from apeira_gitstore import audit, git_storage
from apeira_gitstore.viewer import markup
from support import apeira_process, git, say

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def written(cli, tmp_path):
    """Write a page, and give its text and what the command said of it."""

    def written(*name, **options):
        done = cli("view", *name, "--no-open", "-o", tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text(), done.stderr

    return written


@pytest.mark.parametrize("title", [None, "About my diagnosis"])
async def test_a_branch_to_share_has_no_text_of_another(repo, written, title):
    letter = git_storage(repo).conversation("letter")
    session = create_session(letter, default_ref="main")
    [first] = await say(session, "Write about my diagnosis.")
    await session.fork("clean", before=first.id)
    await say(session, "Write to the landlord.")
    await session.checkout("main")
    await letter.update_info(title=title, meta={"git_branch": "diagnosis", "folder": "/diagnosis"})
    text, told = written("letter/clean")
    assert ("landlord" in text, "diagnosis" in text, str(repo) in text) == (True, False, False)
    assert told == "It holds the branch letter/clean, and nothing else.\n"
    text, told = written("letter")
    assert ("landlord" in text, "my diagnosis" in text) == (True, True)
    assert told == "It holds every branch of letter, and nothing else.\n"


async def test_a_page_to_share_has_the_subagents_that_it_started(
    claude, imported, cli, as_json, written, open_file
):
    session = claude("s").exchange("Begin")
    fork_point = session.last
    left = session.add("user", "One way").subagent("x", "Look").add("assistant", "Found apples.")
    imported(session, left, claude("other").exchange("Unrelated"))
    session.last = fork_point
    taken = session.add("user", "Another").subagent("y", "Look").add("assistant", "Found plums.")
    imported(session, taken)
    [listed] = (each for each in as_json("ls") if each["title"] == "Begin" and each["is_active"])
    name, active = listed["conversation"], listed["branch"]

    def words_in(target):
        text, told = written(target)
        return [each for each in ("apples", "plums", "Unrelated") if each in text], told

    both = f"It holds every branch of {name}, with 2 subagents, and nothing else.\n"
    assert words_in(name) == (["apples", "plums"], both)
    assert words_in(f"{name}/main")[0] == ["apples"]
    assert words_in(active)[0] == ["plums"]
    cli("delete", f"{name}/main")
    words, told = words_in(name)
    assert (words, "Left out: 1 conversation inside it" in told) == (["plums"], True)
    assert "apples" in written()[0]

    page = await open_file(name)
    await expect(page.locator("#overview-link")).to_be_hidden()
    await page.get_by_role("link", name="Open subagent").click()
    await expect(page.locator(".assistant .body")).to_have_text("Found plums.")


@pytest.mark.parametrize("wrapping", ["%s", "<system-reminder>A message: %s</system-reminder>"])
async def test_a_subagent_ends_where_another_branch_gave_it_more(
    claude, imported, cli, as_json, written, wrapping
):
    session = claude("s").exchange("Begin")
    child = session.subagent("x", "Look").add("assistant", "Found apples.")
    fork_point = session.last
    session.add("user", "Go on").call("Agent", resume="x", prompt="Look for plums")
    child.seconds = session.seconds
    child.add("user", wrapping % "Look for plums").add("assistant", "Found some.")
    session.last = fork_point
    imported(session.exchange("Another"), child)
    [listed] = (each for each in as_json("ls") if each["title"] == "Begin" and each["is_active"])
    words = ("apples", "plums", "Found some")
    assert [each in written(listed["branch"])[0] for each in words] == [True, False, False]
    assert all(each in written(listed["conversation"])[0] for each in words)
    [private] = (e for e in as_json("ls") if e["title"] == "Begin" and not e["is_active"])
    cli("delete", private["branch"])
    text, told = written(listed["conversation"])
    assert [each in text for each in words] == [True, False, False]
    assert "Cut short: 1 subagent" in told


@pytest.mark.parametrize("depth", [10, 50])
async def test_nothing_is_lost_after_a_deep_list(depth):
    text = "".join(f"{'  ' * level}- item\n" for level in range(depth)) + "\nThe end."
    assert "The end." in (markup.markdown(text) or text)
    assert (markup.markdown(text) is None) == (depth == 50)


async def test_the_whole_store_has_deleted_work_and_a_detached_head(trip, repo, cli, open_file):
    gone = create_session(git_storage(repo).conversation("gone"), default_ref="main")
    await say(gone, "Left behind")
    cli("delete", "gone/main")
    await trip.checkout((await trip.path())[0].id)
    await say(trip, "On no branch")
    text = await audit.render_page(git_storage(repo))
    assert all(each in text for each in ("Left behind", "On no branch", "Visit a museum"))
    page = await open_file(c="")
    await expect(page.locator(".user .body").last).to_have_text("On no branch")


async def test_an_unreadable_branch_is_left_out_and_named(trip, repo, written):
    await say(create_session(git_storage(repo).conversation("chat"), default_ref="main"), "Whole")
    (repo / ".git/refs/heads/chat/broken").write_text("1" * 40 + "\n")
    text, told = written(check=False)
    assert ("Whole" in text, "Visit a museum" in text) == (True, True)
    assert told.count("Left out chat/broken: ") == 1
    with pytest.raises(SessionError):
        await audit.render_page(git_storage(repo))


async def test_it_warns_of_a_credential(repo, on_git, written):
    await say(on_git(repo), "Hello", "DB_PASSWORD=Xy7kPq2mZt9wLm2v")
    assert "`apeira -C" in written()[1].partition("The output holds")[2]


async def test_in_a_pipe_it_writes_a_private_file_and_opens_it(trip, repo, monkeypatch):
    monkeypatch.setenv("BROWSER", "echo opening %s")
    file = repo / ".git/apeira/cache/view.html"
    done = apeira_process("-C", repo, "view")
    assert f"opening {file.as_uri()}" in done.stdout
    assert "It holds the whole store: 1 conversation" in done.stderr
    assert file.stat().st_mode & 0o777 == 0o600
    assert git(repo, "status", "--porcelain") == ""
