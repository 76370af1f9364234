"""What counts as a credential."""

import base64
import json
import random
import uuid

import pytest

from apeira_gitstore.checks.credentials import credentials_in
from apeira_gitstore.format.strings import readable_text
from support import sample
from support.credentials import everyday_credentials

chance = random.Random(0)
EVERYDAY = everyday_credentials(0)
KEY = EVERYDAY["OpenAI project key"][1]
MISSED = {"password in a sentence"}


def kinds_in(value):
    return {each.kind for each in credentials_in(readable_text(value))}


def is_found(text, secret):
    found = credentials_in(readable_text(text))
    return any(secret in each.text for each in found)


def test_everyday_credentials_are_found_plain_and_inside_json(counts):
    assert {name for name, pair in EVERYDAY.items() if not is_found(*pair)} == MISSED
    nested = {n: {"output": json.dumps({"out": f"first\n{t}"})} for n, (t, _) in EVERYDAY.items()}
    assert {name for name in EVERYDAY if not is_found(nested[name], EVERYDAY[name][1])} == MISSED
    seeds = range(counts(quick=10, full=100))
    results = [is_found(*pair) for seed in seeds for pair in everyday_credentials(seed).values()]
    assert sum(results) / len(results) > 0.96


def test_a_json_key_and_its_value_are_scanned_together():
    assert kinds_in({"db": {"password": "Otter4411!"}}) == {"a password"}
    assert kinds_in({"db": {"nickname": "Otter4411!"}}) == set()


@pytest.mark.parametrize(
    "before", ["@@ -0,0 +1 @@\n+", "TOKEN\x1b[01;31m\x1b[K", "t%3d", "data:image/png;base64,AA\n"]
)
def test_a_token_is_found_in_a_diff_a_coloured_log_or_a_query(before):
    assert kinds_in(before + KEY) == kinds_in({"signature": KEY}) == {"an OpenAI key"}


def test_ids_hashes_images_encrypted_reasoning_and_placeholders_are_not():
    blob = base64.b64encode(chance.randbytes(3_000_000)).decode()
    harmless = [
        *(str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(100)),
        *(chance.randbytes(32).hex() for _ in range(100)),
        blob,
        {"type": "input_image", "image_url": f"data:image/png;base64,/{EVERYDAY['AWS key'][1]}="},
        {"type": "reasoning", "encrypted_content": f"gAAAA-{KEY}-{'Ab3' * 70}"},
        "the task-management-and-risk-assessment-for-everyone-involved",
        "https://user:password@host.invalid https://u:${TOKEN}@h.invalid ssh://git@host.invalid:22/a@b",
        "http://localhost:8080?next=a@b.invalid",
        "A key file starts with -----BEGIN PRIVATE KEY----- and ends likewise.",
        f'key.startswith("-----BEGIN PRIVATE KEY-----")  # Since {chance.randbytes(20).hex()}',
        f"AKIAIOSFODNN7EXAMPLE ghp_{'x' * 36} sk-proj-your-api-key-goes-here",
        "postgres://$user:$password@host mysql://USER:YOUR-PASSWORD@host",
        "http://localhost:3000,admin@mail.invalid",
        "sign({ secret: base64Secret, password: hashed256, })\npassword = self.cfg.db_pass1;foo()",
        [{"password": "Contraseña"}, {"password": "パスワードを入力"}],
        "postgres://postgres:postgres@localhost/db POSTGRES_PASSWORD=postgres API_KEY=changeme",
        'password = request.form["password"]\ntoken: str = next_token()\nkey = "user_profile"',
        {"max_tokens": 4096, "password": "", "next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"},
    ]
    assert kinds_in(harmless) == set()


def test_real_transcripts_raise_no_alarm(repo, cli):
    files = [file.read_text() for file in sample("").glob("*/*") if file.is_file()]
    assert len(files) > 10
    assert kinds_in(files) == set()
    cli("import", sample(""), check=False)
    assert len(json.loads(cli("ls", "--json").stdout)) > 10
    assert cli("scan").stdout == "Found no credential.\n"
