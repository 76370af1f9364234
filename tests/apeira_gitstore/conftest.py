import json
import shutil

import pytest

from apeira import Usage, create_agent, create_session, run, tool, user
from apeira.testing import scripted, tool_call
from apeira_gitstore import git_storage
from support import apeira, git, said, say
from support.git_server import PASSWORD, USER, GitServer
from support.gitea import Gitea


class Machine:
    """A store with the hub as its remote, and a session on it."""

    def __init__(self, path, **options):
        self.path = path
        self.store = git_storage(path, **options)
        self.session = create_session(self.store, default_ref="main")

    def git(self, *args, **options):
        return git(self.path, *args, **options)

    async def say(self, words):
        return await say(self.session, *words.split())

    async def said(self, target=None):
        return " ".join(await said(self.session, target))

    async def branches(self):
        return list(await self.session.refs())

    async def branch_off(self, name, words):
        """Say something on a new branch, and come back."""
        head = (await self.session.head()).ref
        await self.session.fork(name)
        entries = await self.say(words)
        await self.session.checkout(head)
        return entries

    def cli(self, *args, **options):
        return apeira("-C", self.path, *args, **options)


@pytest.fixture
def hub(tmp_path):
    git(tmp_path, "init", "--bare", "-b", "main", "hub.git")
    return tmp_path / "hub.git"


@pytest.fixture
def http_url(hub, tmp_path):
    server = GitServer(tmp_path)
    helper = f"!f() {{ echo username={USER}; echo password={PASSWORD}; }}; f"
    git(tmp_path, "config", "--global", "credential.helper", helper)
    yield f"{server.url}/hub.git"
    server.close()


@pytest.fixture
def gitea(tmp_path_factory):
    if not (program := shutil.which("gitea")):
        pytest.skip("needs gitea")
    server = Gitea(program, tmp_path_factory.mktemp("gitea"))
    yield server
    server.close()


@pytest.fixture
def url(hub, request):
    """A path, unless the test is marked `both_transports`."""
    over_http = getattr(request, "param", "path") == "http"
    return request.getfixturevalue("http_url") if over_http else str(hub)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_transports"):
        metafunc.parametrize(
            "url", ["path", pytest.param("http", marks=pytest.mark.slow)], indirect=True
        )


@pytest.fixture
def machine(tmp_path, url):
    async def make(name, **options):
        made = Machine(tmp_path / name, **options)
        await made.session.head()
        if "origin" not in made.git("remote"):
            made.git("remote", "add", "origin", url)
        return made

    return make


@pytest.fixture
async def pair(machine):
    """Two machines that both have `a b`."""
    here, there = await machine("here"), await machine("there")
    here.entries = await here.say("a b")
    await here.store.push()
    await there.store.pull()
    return here, there


@tool
def get_weather(city: str):
    """The weather now."""
    return {"celsius": 14, "sky": "rain"}


@pytest.fixture
async def trip(repo, on_git):
    """main: a turn with a tool, then one that fails. rainy: the first, then one of its own."""
    session = on_git(repo)
    call = {**tool_call("get_weather"), "arguments": json.dumps({"city": "Tromsø"})}
    runner = scripted(
        [call, Usage(20, 3)],
        ["It is **14 °C**. <b>Bring</b> &#27;[2J a coat.", Usage(30, 5)],
        ["Visit a museum.", Usage(40, 4)],
        ValueError("no luck"),
    )
    agent = create_agent(
        runner=runner,
        instructions=lambda state: f"Plan for {state.get('sky', 'any')} weather.",
        storage=session.storage,
        plugins=[session.plugin],
        tools=[get_weather],
    )
    await run(agent, user("What is the weather?"))
    await session.fork("rainy")
    agent.state.update({"sky": "wet"})
    await run(agent, user("What if it rains?"))
    await session.checkout("main")
    with pytest.raises(ValueError, match="no luck"):
        await run(agent, user("Add a dinner."))
    return session


@pytest.fixture
def cli(repo):
    return lambda *args, **options: apeira("-C", repo, *args, **options)


@pytest.fixture
def as_json(cli):
    return lambda *args, **options: json.loads(cli(*args, "--json", **options).stdout)
