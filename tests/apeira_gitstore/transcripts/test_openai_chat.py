import json

import pytest

from apeira import ApeiraError, to_agent_input
from apeira_gitstore import audit
from apeira_gitstore.sources import openai_chat
from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.transcripts.import_plan import recognise
from support import FIXTURES, apeira, assert_healthy, code_repository, git, outline, sample

WEATHER = (FIXTURES / "weather.jsonl").read_bytes()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "Trip notes.jsonl"


def read(file):
    return {each.name: each.tips[0].entries() for each in openai_chat.read(SourceFile(file))}


def items_of(file, *messages):
    file.write_text(json.dumps({"messages": messages}))
    [entries] = read(file).values()
    return to_agent_input(entries)


def test_each_conversation_gets_a_namespace_and_a_second_import_adds_only_the_new(repo, file):
    file.write_bytes(WEATHER * 2)
    assert "Imported 2 conversations." in apeira("-C", repo, "import", file).stdout
    first = git(repo, "branch", "--show-current")
    apeira("-C", repo, "--namespace", first.removesuffix("/main"), "fork", "mine")
    (file := file.with_name("Renamed.jsonl")).write_bytes(WEATHER * 3)
    assert "Imported 1 conversation; 2 already" in apeira("-C", repo, "import", file).stdout
    names = git(repo, "branch", "--list", "*/main", "--format=%(refname:short)").split()
    assert [each.rpartition("-")[0] for each in names] == ["openai"] * 3
    assert_healthy(repo)


def test_two_machines_write_the_same_files(tmp_path):
    for name in "ab":
        apeira("-C", tmp_path / name, "import", FIXTURES / "weather.jsonl")
    assert len({git(tmp_path / name, "rev-parse", "HEAD^{tree}") for name in "ab"}) == 1


def test_a_bad_line_is_reported_and_the_rest_comes_in(repo, file):
    file.write_bytes(WEATHER[:50] + b'\n{"messages": [{"role": "bot"}]}\n' + WEATHER)
    done = apeira("-C", repo, "import", file, check=False)
    assert (done.returncode, "Imported 1 conversation." in done.stdout) == (1, True)
    assert "Line 1 was skipped: it is not JSON" in done.stderr
    assert "Line 2 was skipped: message 1 has the unknown role 'bot'" in done.stderr


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"hello",
        b'{"a": 1}',
        b'{"type": "a", "payload": {}}',
        b'{"messages": [{}]}',
        b"\xff\xfe{\0",
        b"[" * 100_000,
    ],
)
def test_what_is_no_transcript_is_refused(file, content):
    file.write_bytes(content)
    with pytest.raises(ApeiraError, match="holds no conversation"):
        recognise([file])


def test_a_refused_import_writes_nothing(repo, file):
    file.write_text("hello")
    assert apeira("-C", repo, "import", file, check=False).returncode == 1
    assert not repo.exists()
    code_repository(repo)
    assert (
        "work other than"
        in apeira("-C", repo, "import", FIXTURES / "weather.jsonl", check=False).stderr
    )
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/trunk"


def test_a_file_that_an_editor_saved_gives_the_same_conversations(file):
    file.write_bytes(WEATHER * 2)
    clean = read(file)
    file.write_bytes(b"\xef\xbb\xbf\r\n" + WEATHER.replace(b"\n", b"\r\n\r\n") + WEATHER.strip())
    assert read(file) == clean


def test_the_older_function_form_is_paired_up(file):
    _, call, result = items_of(
        file,
        {"role": "user", "content": "cut \ud83d"},
        {"role": "assistant", "function_call": {"name": "f", "arguments": {"a": 1}}},
        {"role": "function", "name": "f", "content": [{"n": 1}]},
    )
    assert (call["arguments"], result["output"]) == ('{"a": 1}', '[{"n": 1}]')
    assert call["call_id"] == result["call_id"]


def test_parts_reasoning_and_refusals_are_kept(file):
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "u"}}]
    items = items_of(
        file,
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "reasoning_content": "hm", "refusal": "No."},
    )
    assert outline(items) == ["user: See", "reasoning: ", "assistant: No."]
    assert items[0]["content"][1] == {"type": "input_image", "image_url": "u", "detail": "auto"}


@pytest.mark.parametrize("name", ["foundry-stock-toolcall", "azure-legacy-function-call"])
def test_real_files_come_in_whole(name):
    path = sample(f"openai_chat/{name}.jsonl")
    sources = [json.loads(line) for line in path.read_text().splitlines()]
    for source, entries in zip(sources, read(path).values(), strict=True):
        assert len(to_agent_input(entries)) == len(source.pop("messages"))
        assert entries[0].data == source


def test_digests_and_ids_are_those_that_version_0_1_0_gave():
    [(name, entries)] = read(FIXTURES / "weather.jsonl").items()
    assert (name, entries[0].id[:8]) == ("openai-8de172e3852f", "aeb236a0")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_list_gives_the_same_conversations_as_lines(file, indent):
    file.write_bytes(WEATHER * 2)
    (listed := file.with_suffix(".json")).write_text(
        json.dumps([json.loads(WEATHER)] * 2, indent=indent)
    )
    assert recognise([listed]).files == {listed: "openai"}
    assert read(listed) == read(file)


@pytest.mark.parametrize(
    ("call", "reason"), [({"function": {}}, 'it has no "name"'), (5, "has the wrong type")]
)
def test_a_message_shows_no_python_error(repo, file, call, reason):
    bad = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
    file.write_bytes(WEATHER + json.dumps(bad).encode() + b"\n")
    error = apeira("-C", repo, "import", file, check=False).stderr
    assert (reason in error, "Error" in error) == (True, False)


async def test_a_model_that_is_given_for_the_whole_conversation_counts(store, write):
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    await store.take(write([{"model": "gpt-x", "messages": said}]))
    assert list((await audit.stats(store.store)).by_model) == ["gpt-x"]
