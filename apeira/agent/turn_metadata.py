"""What is recorded about a turn besides its messages: model, usage, duration and setup."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import orjson

from apeira.core.billing import BILLING_KEYS
from apeira.core.entries import AgentEntry
from apeira.core.results import Usage
from apeira.core.tools import Tool
from apeira.core.values import json_text

_PRICED = ("model", "usage", *BILLING_KEYS)


class TurnMetadata:
    """Collects one turn's metadata. Its "setup" is the instructions and the tools.

    The full setup is stored only when it changes. Every turn ends with the setup's digest, so the
    setup can be found even after a pull has put another machine's turns in between.
    """

    def __init__(self, history: Sequence[AgentEntry]) -> None:
        self.model: object = None
        self.usage = Usage()
        self.requests: list[dict[str, Any]] = []  # For each, the meta that sets its price.
        self._began = time.monotonic()
        stored = (each.meta["setup"] for each in reversed(history) if "setup" in each.meta)
        last = next(stored, None)
        self._stored_digest = last.get("digest") if isinstance(last, dict) else None
        self._setup: dict[str, Any] | None = None

    def note_setup(self, instructions: str, tools: Sequence[Tool]) -> None:
        described = [
            {"name": each.name, "description": each.description, "parameters": each.parameters}
            for each in tools
        ]
        text = json_text({"instructions": instructions, "tools": described}, "setup")
        digest = hashlib.sha256(text).hexdigest()[:16]
        if instructions or tools or self._stored_digest:
            self._setup = {"digest": digest, **orjson.loads(text)}
        else:  # An empty setup is worth storing only where it replaces another.
            self._setup = None

    def note_output(self, meta: Mapping[str, Any]) -> None:
        """Update the model, usage and stored setup from the meta of a staged entry."""
        self.model = meta.get("model", self.model)
        with suppress(TypeError):  # A custom runner's "usage" may have another shape.
            self.usage += Usage(**meta.get("usage", {}))
            if "usage" in meta:
                self.requests.append({key: meta[key] for key in _PRICED if key in meta})
        if self._setup and "setup" in meta:
            self._stored_digest = self._setup["digest"]

    def unstored_setup(self) -> dict[str, Any]:
        """Return a changed setup as meta for the next entry, to store it before any tool runs."""
        if self._setup is None or self._setup["digest"] == self._stored_digest:
            return {}
        return {"setup": self._setup}

    def summary(self) -> dict[str, Any]:
        """Return the fields for the turn's last event."""
        summary: dict[str, Any] = {
            "usage": asdict(self.usage),
            "durationMs": round((time.monotonic() - self._began) * 1000),
        }
        if self.model:
            summary["model"] = self.model
        if self._setup:
            summary["setup"] = self._setup["digest"]
        return summary
