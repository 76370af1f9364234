import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import git, said, say
from support.git_server import PASSWORD, USER, GitServer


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
def url(hub, request):
    """A path, unless the test is marked `both_transports`."""
    over_http = getattr(request, "param", "path") == "http"
    return request.getfixturevalue("http_url") if over_http else str(hub)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_transports"):
        metafunc.parametrize("url", ["path", "http"], indirect=True)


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
