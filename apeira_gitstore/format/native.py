"""Telling structure from text in the data that a framework stores, so redaction can spare it."""

from typing import Any

_NAMING_KEYS = ("$type", "$unset", "part_kind", "written", "with")
_TIME_KEYS = ("timestamp", "updated_at")
_OWN_FIELDS = ("$type", "$text", "$unset", "written", "part_kind", "parts", "namespace", "replaces")


def is_structure(key: str, value: Any) -> bool:
    """Whether changing this field would stop the framework from reading its data back."""
    is_time = key in _TIME_KEYS and isinstance(value, dict) and "$type" in value
    is_kind = key in ("kind", "type") and isinstance(value, str) and _is_kind(value)
    return key in _NAMING_KEYS or is_time or is_kind


def has_fixed_keys(fields: dict[str, Any]) -> bool:
    """Whether an object's keys were chosen by a program, and not by its users."""
    return any(key in fields for key in _OWN_FIELDS)


def _is_kind(text: str) -> bool:
    prefixes = ("langgraph.", "pydantic-ai.", "claude-agent-sdk.")
    return text in ("request", "response") or text.startswith(prefixes)
