"""Functions that a model may call."""

import asyncio
import contextvars
import inspect
import json
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

from apeira.core.inputs import ContentPart
from apeira.core.tasks import await_uncancellable
from apeira.core.values import is_json_object, parse_json

if TYPE_CHECKING:
    from pydantic import BaseModel

Function = Callable[..., Any]
Guard = bool | Callable[..., bool | Awaitable[bool]]
P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("apeira")

_PART_TYPES = ("input_text", "input_image", "input_file")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is JSON text, as the model wrote it."""

    call_id: str
    name: str
    arguments: str
    cut_off: bool = False  # The reply ended before the arguments did.


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool call gave: text or content parts for the model, and whether it failed."""

    output: str | list[ContentPart]
    is_error: bool = False

    @classmethod
    def error(cls, problem: str) -> "ToolResult":
        """Make a failed result that tells the model the problem."""
        return cls(f"Error: {problem}", is_error=True)


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may call. Made by `tool` or `raw_tool`, and still callable."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    execute: Callable[[dict[str, Any]], Awaitable[Any]]
    function: Function
    guard: Callable[[dict[str, Any]], Awaitable[bool]] | None = None

    @property
    def __wrapped__(self) -> Function:  # For `inspect.signature`.
        return self.function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(
                f"Model servers refuse the tool name {self.name!r}. "
                "Pass name= with up to 64 ASCII letters, digits, '_' or '-'."
            )

    async def needs_approval(self, arguments: str) -> bool:
        """Whether a call must wait for a person. If the guard fails, it must."""
        if self.guard is None:
            return False
        arguments = arguments.strip() or "{}"
        if not is_json_object(arguments):
            return False  # The tool will not run, so there is nothing to approve.
        try:
            return await self.guard(parse_json(arguments))
        except Exception:
            logger.exception("needs_approval of the tool %s failed.", self.name)
            return True

    async def call(self, arguments: str) -> ToolResult:
        """Run the tool on JSON arguments. Errors become results that the model can act on."""
        try:
            parsed = parse_json(arguments.strip() or "{}")
        except ValueError as error:
            return ToolResult.error(f"the arguments are not valid JSON: {error}")
        if not isinstance(parsed, dict):
            return ToolResult.error("the arguments must be a JSON object")
        try:
            return _as_result(await self.execute(parsed))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise  # An abort, and not the tool's own fault.
            return ToolResult.error(f"{type(error).__name__}: {error}")


class FunctionTool(Tool, Generic[P, R]):
    """A tool that a type checker knows to have its function's signature."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...


def raw_tool(
    *,
    name: str,
    parameters: Mapping[str, Any],
    execute: Function,
    description: str = "",
    needs_approval: Guard = False,
) -> Tool:
    """Make a tool from your own JSON Schema.

    `execute`, and a function for `needs_approval`, get the arguments as one unchecked dict.
    """

    async def guard(arguments: dict[str, Any]) -> bool:
        if not callable(needs_approval):
            return True
        return bool(await _invoke(needs_approval, arguments))

    run = partial(_invoke, execute)
    return Tool(name, description, parameters, run, execute, guard if needs_approval else None)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str = ...,
    description: str = ...,
    needs_approval: Guard = ...,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str = ..., description: str = ..., needs_approval: Guard = ...
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    needs_approval: Guard = False,
) -> Any:
    """Make a tool of a typed function. Its docstring describes it and its types are enforced.

    `needs_approval` may be a function. It gets the validated arguments that its parameters name,
    or if they name none, all of them as one dict.
    """
    if function is None:
        return partial(tool, name=name, description=description, needs_approval=needs_approval)

    import pydantic  # Slow to import, and many programs have no tools.

    model, names = _arguments_model(function, name or function.__name__)

    async def execute(arguments: dict[str, Any]) -> Any:
        try:
            values = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = []
            for fault in error.errors():
                place = ".".join(map(str, fault["loc"]))
                faults.append(f"{place}: {fault['msg']}")
            return ToolResult.error(f"invalid arguments: {'; '.join(faults)}")
        return await _invoke(function, **{names[field]: value for field, value in values})

    async def guard(arguments: dict[str, Any]) -> bool:
        try:
            values = {names[field]: value for field, value in model.model_validate(arguments)}
        except pydantic.ValidationError:
            return False  # The tool does not run, and the model is told why.
        if not callable(needs_approval):
            return True
        return bool(await _invoke(_bind_guard(needs_approval, values)))

    return FunctionTool(
        name=model.__name__,
        description=description or inspect.getdoc(function) or "",
        parameters=model.model_json_schema(),
        execute=execute,
        function=function,
        guard=guard if needs_approval else None,
    )


def _arguments_model(function: Function, name: str) -> tuple["type[BaseModel]", dict[str, str]]:
    """Build a pydantic model of a function's parameters. Also map its fields to their names."""
    import pydantic

    hints = get_type_hints(function, include_extras=True)
    names: dict[str, str] = {}
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"A model passes arguments by name, so it cannot fill `{parameter}`.")
        default = ... if parameter.default is parameter.empty else parameter.default
        # Neutral field names, because pydantic reserves ones like `schema` and `json`.
        names[f"field_{index}"] = parameter.name
        fields[f"field_{index}"] = (hints.get(parameter.name, Any), default)
    config = pydantic.ConfigDict(extra="forbid", alias_generator=names.__getitem__)
    return pydantic.create_model(name, __config__=config, **fields), names


def _bind_guard(function: Function, values: dict[str, Any]) -> Callable[[], Any]:
    """Bind a `needs_approval` function to a call's arguments, in the form that it takes them."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return partial(function, **values)
    named = {name: value for name, value in values.items() if name in parameters}
    if named or not parameters:
        return partial(function, **named)
    return partial(function, values)


async def _invoke(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)

    def in_thread() -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # A future cannot carry it, and would never finish.
            raise RuntimeError("the tool raised StopIteration") from error

    # A thread cannot be stopped, so wait for its result even after an abort.
    loop = asyncio.get_running_loop()
    context = contextvars.copy_context()
    value = await await_uncancellable(loop.run_in_executor(None, context.run, in_thread))
    return await value if inspect.isawaitable(value) else value


def _as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, str) or _is_parts(value):
        return ToolResult(value)

    from pydantic_core import to_jsonable_python

    return ToolResult(json.dumps(value, ensure_ascii=False, default=to_jsonable_python))


def _is_parts(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(isinstance(part, dict) and part.get("type") in _PART_TYPES for part in value)
    )
