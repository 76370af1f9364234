"""Asking a model for a value of a type, and checking its reply."""

import json
import re
from typing import Any

from apeira.core.errors import OutputError

ATTEMPTS = 3

_FENCED = re.compile(r"\s*```(?:json)?\s*(.*?)```\s*", re.DOTALL)


class OutputType:
    """The type that a turn's reply must have, with its JSON Schema.

    Servers take only an object as a schema, so any other type goes under the key `value`.
    """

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
        """The schema as an instruction, since some servers ignore or refuse it as an option."""
        return f"Give your final answer as JSON alone, in this schema:\n{json.dumps(self.schema)}"

    def parse(self, reply: str) -> Any:
        """Validate a reply, which may be in a code fence, or raise `OutputError`."""
        from pydantic import ValidationError

        if fenced := _FENCED.fullmatch(reply):
            reply = fenced[1]
        try:
            value = self._adapter.validate_json(reply)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                place = ".".join(map(str, fault["loc"])) or "the reply"
                faults.append(f"{place}: {fault['msg']}")
            details = "; ".join(faults)[:2000]
            raise OutputError(f"The reply does not fit the schema. {details}") from None
        return value.value if self._is_wrapped else value
