"""Writes `commands.md` from the command line's own help."""

from pathlib import Path

import click

from apeira_gitstore.cli import COMMANDS, main


def reference():
    top = click.Context(main, info_name="apeira", terminal_width=96, **main.context_settings)
    sections = [
        f"# Command reference\n\nGenerated from `--help`.\n\n```text\n{top.get_help()}\n```\n"
    ]
    for name in COMMANDS:
        context = click.Context(main.get_command(top, name), top, info_name=name)
        sections.append(f"## {name}\n\n```text\n{context.get_help()}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference())
