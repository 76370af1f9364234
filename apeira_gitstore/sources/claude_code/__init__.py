"""Claude Code."""

from apeira_gitstore.sources.claude_code import beginning, reader, settings, writer
from apeira_gitstore.sources.common.protocol import Hook, Program, files_matching

SOURCE = Program(
    name="claude-code",
    label="Claude Code",
    executable="claude",
    home=settings.home,
    places=lambda: [settings.home() / "projects"],
    sessions_in=files_matching("**/*.jsonl"),
    fits=reader.fits,
    read=reader.read,
    side_stamp=reader.side_stamp,
    relatives=reader.relatives,
    beginning=beginning.beginning_of,
    hook=Hook(settings.hook_edits, settings.installed_hook, is_always_added=True),
    write=writer.write,
)
