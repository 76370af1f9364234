"""Fitting JSON schemas to the part of the standard that Anthropic accepts."""

import json
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_KEPT_IN_OUTPUT = ("type", "title", "description", "enum", "const", "required", "$ref")


def tool_schema(schema: Schema) -> Schema:
    """Merge the alternatives at a schema's root into one object, whose description has them."""
    alternatives = {key: schema[key] for key in _COMBINATORS if key in schema}
    if not alternatives:
        return schema
    options: dict[str, list[Any]] = {}  # For each property, the schemas that it may have.
    for branches in alternatives.values():
        for branch in branches:
            for name, field in _resolved(branch, schema).get("properties", {}).items():
                if field not in options.setdefault(name, []):
                    options[name].append(field)
    merged = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()
    }
    rule = f"The arguments must also fit this schema: {json.dumps(alternatives)}"
    return {key: value for key, value in schema.items() if key not in alternatives} | {
        "type": "object",
        "properties": merged | schema.get("properties", {}),
        "description": f"{schema.get('description', '')}\n{rule}".strip(),
    }


def output_schema(schema: Any) -> Any:
    """Keep a schema's structure, and forbid other keys in its objects.

    Limits such as `minimum` go. The instructions have them, and the reply is checked against them.
    """
    if not isinstance(schema, Mapping):
        return schema
    kept: dict[str, Any] = {}
    if schema.get("type") == "object":
        kept["additionalProperties"] = False
    for key, value in schema.items():
        if key in _KEPT_IN_OUTPUT:
            kept[key] = value
        elif key in ("properties", "$defs"):
            kept[key] = {name: output_schema(each) for name, each in value.items()}
        elif key in ("items", "additionalProperties"):
            kept[key] = output_schema(value)
        elif key in _COMBINATORS:
            kept["anyOf" if key == "oneOf" else key] = [output_schema(each) for each in value]
    return kept


def _resolved(branch: Any, root: Schema) -> Schema:
    """Follow a branch's `$ref`, if it has one of the form `#/$defs/Name`."""
    match branch:
        case {"$ref": str(ref)} if ref.count("/") == 2:
            _, section, name = ref.split("/")
            branch = root.get(section, {}).get(name)
    return branch if isinstance(branch, Mapping) else {}
