"""Writes `commands.md` from the command line's own help."""

from pathlib import Path

import click

from apeira_gitstore.cli import main


def pages_under(parent):
    group = parent.command
    for name in group.list_commands(parent) if isinstance(group, click.Group) else ():
        command = group.get_command(parent, name)
        context = click.Context(command, parent, info_name=name, **command.context_settings)
        title = " ".join(word for word in context.command_path.split()[1:] if word.islower())
        yield f"## {title}\n\n```text\n{context.get_help()}\n```\n"
        yield from pages_under(context)


def reference():
    top = click.Context(main, info_name="apeira", terminal_width=96, **main.context_settings)
    sections = [
        f"# Command reference\n\nGenerated from `--help`.\n\n```text\n{top.get_help()}\n```\n"
    ]
    sections += pages_under(top)
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference())
