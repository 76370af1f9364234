"""Asking a model for a value of a type, and checking its reply."""

import json
import re
from typing import Any

from apeira.core.errors import OutputError

ATTEMPTS = 3

_FENCED = re.compile(r"\s*```(?:json)?\s*(.*?)```\s*", re.DOTALL)


class OutputType:
    """Servers take only an object as a schema, so any other type goes under the key `value`."""

    def __init__(self, annotation: Any) -> None:
        import pydantic  # Slow to import.

        self._adapter = pydantic.TypeAdapter[Any](annotation)
        self._is_wrapped = "properties" not in self._adapter.json_schema()
        if self._is_wrapped:
            self._adapter = pydantic.TypeAdapter(
                pydantic.create_model("Reply", value=(annotation, ...))
            )
        self.schema = self._adapter.json_schema()

    @property
    def instructions(self) -> str:
        """Say the schema in words too, since some servers ignore or refuse it as an option."""
        return f"Give your final answer as JSON alone, in this schema:\n{json.dumps(self.schema)}"

    def parse(self, reply: str) -> Any:
        from pydantic import ValidationError

        try:
            value = self._adapter.validate_json(m[1] if (m := _FENCED.fullmatch(reply)) else reply)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, e['loc'])) or 'the reply'}: {e['msg']}" for e in error.errors()
            )
            raise OutputError(
                f"The reply does not fit the schema. {'; '.join(faults)[:2000]}"
            ) from None
        return value.value if self._is_wrapped else value
