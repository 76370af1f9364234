"""GitHub's Copilot CLI."""

from apeira_gitstore.sources.common.protocol import Hook, Program, files_matching
from apeira_gitstore.sources.copilot import reader, settings, writer

SOURCE = Program(
    name="copilot",
    label="Copilot CLI",
    executable="copilot",
    home=settings.home,
    places=lambda: [settings.sessions_folder()],
    sessions_in=files_matching("*/events.jsonl", "*.jsonl"),
    fits=reader.fits,
    read=reader.read,
    side_stamp=reader.title_of,
    relatives=reader.relatives,
    beginning=reader.beginning_of,
    hook=Hook(settings.hook_edits, settings.installed_hook),
    write=writer.write,
)
