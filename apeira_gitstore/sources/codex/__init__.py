"""Codex."""

from apeira_gitstore.sources.codex import files, reader, settings, writer
from apeira_gitstore.sources.common.protocol import Hook, Program, files_matching

SOURCE = Program(
    name="codex",
    label="Codex",
    executable="codex",
    home=settings.home,
    places=lambda: [settings.home() / folder for folder in files.FOLDERS],
    sessions_in=files_matching("**/*.jsonl", "**/*.jsonl.zst"),
    fits=files.fits,
    read=reader.read,
    side_stamp=files.title_of,
    relatives=reader.relatives,
    beginning=files.beginning_of,
    hook=Hook(settings.hook_edits, settings.installed_hook, is_always_added=True),
    write=writer.write,
)
