import asyncio
import datetime
import sys
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from apeira import raw_tool, tool


class Place(BaseModel):
    city: str


@tool
def forecast(
    place: Place,
    days: Annotated[int, Field(description="How far ahead")] = 1,
    unit: Literal["C", "F"] = "C",
):
    """Look up the weather."""
    return {"place": place, "day": datetime.date(2026, 1, days), "unit": unit}


def test_the_schema_comes_from_the_signature():
    assert (forecast.name, forecast.description) == ("forecast", "Look up the weather.")
    assert forecast.parameters["required"] == ["place"]
    assert forecast.parameters["properties"]["days"]["description"] == "How far ahead"
    assert forecast.parameters["properties"]["unit"]["enum"] == ["C", "F"]


async def test_arguments_are_converted_and_results_become_json():
    result = await forecast.call('{"place": {"city": "Tromsø"}, "days": 2}')
    assert result.output == '{"place": {"city": "Tromsø"}, "day": "2026-01-02", "unit": "C"}'


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"place": {"city": "Os', "not valid JSON"),
        ("[]", "must be a JSON object"),
        ("", "place: Field required"),
        ('{"place": {"city": "Oslo"}, "other": 1}', "other: Extra inputs"),
        ('{"place": {"city": "Oslo"}, "days": 99}', "ValueError"),
    ],
)
async def test_a_fault_becomes_an_error_result(arguments, problem):
    result = await forecast.call(arguments)
    assert result.is_error
    assert problem in result.output


async def test_any_parameter_name_will_do():
    @tool(name="run-query", description="Query.")
    async def query(schema: str, json: bool, model_config: int = Field(default=3), _x: int = 0):
        return [schema, json, model_config, _x]

    assert list(query.parameters["properties"]) == ["schema", "json", "model_config", "_x"]
    assert (await query.call('{"schema": "s", "json": true}')).output == '["s", true, 3, 0]'


async def test_a_plain_function_runs_off_the_event_loop():
    where = raw_tool(name="where", parameters={}, execute=lambda _: threading.get_ident())
    assert (await where.call("{}")).output != str(threading.get_ident())


def test_a_function_that_a_model_cannot_call_is_refused():
    with pytest.raises(TypeError, match="by name"):
        tool(lambda *values: None, name="f")
    with pytest.raises(ValueError, match="name="):
        tool(lambda: None)


async def cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize("function", [lambda: next(iter([])), lambda: sys.exit(2), cancelled])
async def test_even_unusual_exceptions_become_error_results(function):
    assert (await asyncio.wait_for(tool(function, name="f").call("{}"), 10)).is_error


def test_a_tool_can_still_be_called_as_a_function():
    assert forecast(Place(city="Oslo"), unit="F")["unit"] == "F"
