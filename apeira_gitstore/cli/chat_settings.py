"""Which model, server and instructions a chat goes on with, and which servers it may trust."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import click
import platformdirs

import apeira
from apeira import AgentEntry
from apeira.backend import ANTHROPIC, OPENAI, Service, disk, first_words

CHANNEL = "apeira.chat"
RUNNERS = {"responses": apeira.responses, "chat": apeira.chat, "messages": apeira.messages}

_DEFAULT_MODELS = {OPENAI: "gpt-5.5", ANTHROPIC: "claude-opus-5-5"}
_OF_OPENAI = re.compile(r"gpt-\d|o\d")


@dataclass(frozen=True)
class ChatSettings:
    model: str
    api: str
    base_url: str
    instructions: str

    @property
    def service(self) -> Service:
        return _service(self.api)

    @property
    def host(self) -> str:
        return urlsplit(_public(self.base_url)).netloc

    def runner(self) -> apeira.Runner:
        return RUNNERS[self.api](self.model, base_url=self.base_url)

    def for_history(self) -> dict[str, str]:
        return {"type": "chat.settings", **asdict(replace(self, base_url=_public(self.base_url)))}


def recorded_in(path: Sequence[AgentEntry]) -> dict[str, str]:
    """Return the settings that a conversation last had. Only `chat` records a server."""
    found: dict[str, str] = {}
    for each in reversed(path):
        if each.meta.get("channel") == CHANNEL and isinstance(each.data, dict):
            return {key: text for key, text in each.data.items() if isinstance(text, str)}
        if each.type == "input" and "imported" not in each.meta and each.meta.get("model"):
            found.setdefault("model", str(each.meta["model"]))
        setup = each.meta.get("setup")
        if isinstance(setup, dict):
            found.setdefault("instructions", str(setup.get("instructions") or ""))
    return found


def choose(
    given: Mapping[str, str | None],
    own: Mapping[str, str],
    configured: Callable[[str], str | None],
    previous: Mapping[str, str] | None = None,
) -> ChatSettings:
    """Take each setting from the options, else the conversation, the variables, or Git's settings.

    `given` are the options, `own` is what the conversation has recorded, and `configured` reads
    Git's settings. If none names a server, a new conversation uses that of the `previous` one.
    """
    api = given["api"] or own.get("api") or os.environ.get("APEIRA_API") or configured("api")
    if (api or "responses") not in RUNNERS:
        raise click.ClickException(
            f"{api!r} is no API. Pass --api with one of {', '.join(RUNNERS)}."
        )
    service = _service(api)
    before = _service(own.get("api"))
    if service != before and own.get("base_url") == before.default_url:
        own = {"instructions": own.get("instructions", "")}  # It moves to the other provider.
    default_url = os.environ.get(service.url_variable) or configured("baseUrl")
    if previous and "base_url" in previous and not (given["base_url"] or default_url):
        default_model = os.environ.get("APEIRA_MODEL") or configured("model")
        inherited = dict(previous)
        inherited["model"] = default_model or previous.get("model", "")
        inherited["instructions"] = configured("instructions") or ""
        return choose(given, inherited, configured)
    url = given["base_url"] or _own_server(own, service, default_url, bool(given["model"]))
    model = (
        given["model"] or own.get("model") or os.environ.get("APEIRA_MODEL") or configured("model")
    )
    instructions = own.get("instructions", configured("instructions") or "")
    return ChatSettings(
        model or _DEFAULT_MODELS[service],
        api or "responses",
        url,
        instructions if given["instructions"] is None else given["instructions"],
    )


def trust(settings: ChatSettings) -> None:
    """Remember that the user has used this server on this machine. One with a login is not kept."""
    file = _trust_file(settings.service, settings.base_url)
    if _public(settings.base_url) == settings.base_url and not file.exists():
        disk.replace_durably(file, f"{settings.base_url}\n".encode(errors="replace"))


def _own_server(
    own: Mapping[str, str], service: Service, default: str | None, has_new_model: bool
) -> str:
    """Return the conversation's server. Raise if it is unknown, or not trusted with the key."""
    url = own.get("base_url")
    if url is None:
        if own.get("model") and not (default or has_new_model or _OF_OPENAI.match(own["model"])):
            raise click.ClickException(
                f"This conversation was with {first_words(own['model'], 60)}, on a server that it "
                "does not record. Name one with --base-url, or another model with --model."
            )
        return default or service.default_url
    if default and _public(default) == url:
        return default
    if url == service.default_url or _trust_file(service, url).exists():
        return url
    raise click.ClickException(
        f"This conversation was with the server {first_words(url, 200)}, which has not been named "
        "for this API on this machine, or needs a login. Nothing was sent. Name it, or another, "
        "with --base-url."
    )


def _service(api: str | None) -> Service:
    return ANTHROPIC if api == "messages" else OPENAI


def _public(url: str) -> str:
    """Leave out the parts of an address that may be credentials."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url, flags=re.DOTALL)


def _trust_file(service: Service, url: str) -> Path:
    name = hashlib.sha256(ascii([service.key_variable, url]).encode()).hexdigest()
    return platformdirs.user_config_path("apeira") / "servers" / name
