"""Writes `api.md` from the signatures and docstrings of the public names."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path

MODULES = (
    "apeira",
    "apeira.testing",
    "apeira.agui",
    "apeira_gitstore",
    "apeira_gitstore.audit",
    "apeira_gitstore.langgraph",
    "apeira_gitstore.pydantic_ai",
    "apeira_gitstore.claude_agent_sdk",
    "apeira_gitstore.openai_agents",
)
INTRODUCTION = """# API reference

Generated from the docstrings. `apeira.backend`, for the authors of stores, is described under
[Architecture](architecture.md#writing-a-store).
"""
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def definitions(module, name):
    """Find a name's statements in the source, following imports. Overloads make several."""
    tree = ast.parse(inspect.getsource(import_module(module)))
    found = [each for each in tree.body if defined_name(each) == name]
    if found:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (each.name for each in node.names):
            return definitions(node.module, name)
    raise LookupError(f"{module} does not define {name}")


def defined_name(node):
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(node, "name", None)


def signature(function):
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if "property" in map(ast.unparse, function.decorator_list):
        return function.name + returns.replace(" ->", ":")
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    return f"{prefix}{function.name}({arguments}){returns}"


def code(lines):
    wrapped = (textwrap.fill(each, 100, subsequent_indent="        ") for each in lines)
    return "```text\n" + "\n".join(wrapped).replace("'", '"') + "\n```"


def describe_class(node):
    bases = ", ".join(map(ast.unparse, node.bases))
    lines = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
    # `Hooks` declares its methods for type checkers only.
    body = [e for each in node.body for e in (each.body if isinstance(each, ast.If) else [each])]
    public = [each for each in body if not (defined_name(each) or "_").startswith("_")]
    lines += (f"    {ast.unparse(each)}" for each in public if isinstance(each, ast.AnnAssign))
    lines += (f"    {signature(each)}" for each in node.body if defined_name(each) == "__init__")
    yield code(lines)
    yield ast.get_docstring(node)
    methods = [each for each in public if isinstance(each, FUNCTIONS)]
    for method in {each.name: each for each in methods}.values():  # Of overloads, the last.
        summary = " ".join((ast.get_docstring(method) or "").split())
        if summary.startswith("Internal:"):
            continue
        yield f"- `{signature(method)}`" + (f"<br>{summary}" if summary else "")


def describe(nodes):
    last = nodes[-1]
    if isinstance(last, ast.ClassDef):
        yield from describe_class(last)
    elif isinstance(last, FUNCTIONS):
        yield code(map(signature, nodes[:-1] or nodes))
        yield ast.get_docstring(last)
    else:
        yield code([ast.unparse(last)])


def reference():
    blocks = [INTRODUCTION.strip()]
    for module in MODULES:
        blocks.append(f"## {module}")
        for name in sorted(import_module(module).__all__, key=str.lower):
            blocks.append(f"### {name}")
            blocks += filter(None, describe(definitions(module, name)))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference())
