"""`apeira import`."""

from pathlib import Path

import click

from apeira import create_session
from apeira_gitstore.cli.output import count, note, say
from apeira_gitstore.cli.place import Place, with_place
from apeira_gitstore.store import git_storage
from apeira_gitstore.transcripts.importing import BRANCH, read_transcript, store_conversation


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_place
async def import_(place: Place, file: Path) -> None:
    """Bring in the conversations of a transcript file."""
    transcript = read_transcript(file)
    is_new = not place.exists
    added = 0
    async with place.creating() as whole:
        for conversation in transcript.conversations:
            namespace = "/".join(filter(None, (place.namespace, conversation.name)))
            if await store_conversation(conversation, git_storage(place.path, namespace=namespace)):
                added += 1
                say(f"{namespace}  {count(len(conversation.entries), 'entry', 'entries')}")
        if is_new:  # So that `log`, `chat` and plain Git have something to show.
            await create_session(whole).checkout(f"{transcript.conversations[0].name}/{BRANCH}")
    known = len(transcript.conversations) - added
    summary = f"Imported {count(added, 'conversation', 'conversations')}"
    say(f"{summary}; {known} already in the store." if known else f"{summary}.")
    for problem in transcript.problems:
        note(problem, "red")
    if transcript.problems:
        raise click.exceptions.Exit(1)
