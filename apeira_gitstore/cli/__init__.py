"""The `apeira` command. Each subcommand parses, calls the library and prints.

The library is imported only once a subcommand runs, which keeps `--help` quick.
"""

import io
import sys
from gc import set_threshold
from importlib import import_module
from pathlib import Path

import click

# By what they are for: each command's module, and the first line of its help.
SECTIONS = {
    "Coding agents": {
        "capture": ("capture", "Keep the sessions of Claude Code, Codex and other coding agents."),
        "resume": ("resume", "Continue a conversation in a coding agent, in this project."),
        "blame": ("blame", "Show which prompt led to each line of a file that an agent wrote."),
        "mcp": (
            "mcp",
            "Let a coding agent search and read this project's conversations, over MCP.",
        ),
    },
    "Talk and branch": {
        "chat": ("chat", "Talk to a model on the current branch."),
        "branch": ("branches", "List the branches, and work that has none."),
        "fork": ("branches", "Start the branch NAME."),
        "checkout": ("branches", "Move to a branch, an entry, a tag or a commit."),
        "rebase": ("branches", "Put the entries of the branch NAME after those of ONTO."),
        "merge": ("branches", "Add the entries of NAME that the head lacks."),
        "rename": ("branches", "Give the branch or conversation NAME another name."),
        "delete": (
            "branches",
            "Remove the branch NAME. Its entries are kept, unless you purge them.",
        ),
    },
    "Find and read": {
        "ls": ("ls", "List the conversations, the latest first."),
        "search": ("search", "Find the conversations that best match some words, or a question."),
        "grep": ("grep", "Search every conversation, or one, for a regular expression."),
        "log": ("log", "Show the conversation at the head, or at TARGET."),
        "show": ("inspecting", "Show one entry in full, with the turn that it is part of."),
        "diff": ("inspecting", "Compare two conversations, and their states."),
        "stats": (
            "stats",
            "Count turns, failures, tool calls, tokens and cost, in all or in one conversation.",
        ),
        "view": ("view", "Browse the conversations as they go on, or write them to one HTML file."),
    },
    "Import and export": {
        "import": (
            "importing",
            "Bring in the conversations of transcript files, or of folders of them.",
        ),
        "export": (
            "importing",
            "Write the conversation at the head, or at TARGET, for another program.",
        ),
    },
    "Sync": {
        "clone": ("clone", "Clone the store at URL, or copy this one."),
        "status": ("sync", "Show what a sync would send and receive."),
        "pull": ("sync", "Give every branch the remote's entries, then its own."),
        "push": ("sync", "Send every branch to the remote."),
        "sync": ("sync", "Pull, and then push."),
    },
    "Erase (for a conversation: delete --purge)": {
        "scan": ("integrity", "List the credentials in the history, without showing them."),
        "redact": ("erasing", "Erase a text from the whole history, for good."),
        "expire": ("erasing", "Purge the conversations that have had no new entry for some time."),
        "erasures": (
            "erasing",
            "List the redactions and purges, and accept or undo those of other clones.",
        ),
        "pre-push": ("integrity", "Check a push for credentials, as Git's pre-push hook."),
    },
    "Verify and maintain": {
        "anchor": ("integrity", "Print digests of all entries, for `verify --against`."),
        "verify": ("integrity", "Check the history's integrity, and list the changes to it."),
        "gc": ("gc", "Shrink the store, with `git gc`."),
    },
}
COMMANDS = {name: about for section in SECTIONS.values() for name, about in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        set_threshold(100_000)  # Imports and reads make many objects, and hardly any garbage.
        if cmd_name not in COMMANDS:
            return None
        found = vars(import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")).values()
        return next(
            each for each in found if isinstance(each, click.Command) and each.name == cmd_name
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, commands in SECTIONS.items():
            rows = [(name.ljust(width), summary) for name, (_, summary) in commands.items()]
            with formatter.section(heading):
                formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "path",
    metavar="PATH",
    envvar="APEIRA_REPO",
    type=click.Path(file_okay=False, path_type=Path),
    help="The store. Default: $APEIRA_REPO, else the store that holds the current folder, "
    "else one in your data folder.",
)
@click.option("--namespace", metavar="N", help="One conversation among many in the store.")
@click.version_option(package_name="apeira")
def main(path: Path | None, namespace: str | None) -> None:
    """Conversations with any model, kept in Git."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
