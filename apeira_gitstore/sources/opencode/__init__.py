"""OpenCode. All its sessions are in one SQLite file, and each goes by a path below that file's."""

from apeira_gitstore.sources.common.protocol import Hook, Program
from apeira_gitstore.sources.opencode import database, plugin, reader, writer

SOURCE = Program(
    name="opencode",
    label="OpenCode",
    executable="opencode",
    home=plugin.home,
    places=database.files,
    sessions_in=database.sessions_in,
    sessions_in_database=database.sessions_in,
    revision=database.revision_of,
    fits=reader.fits,
    read=reader.read,
    may_be_plain_json=True,
    relatives=reader.relatives,
    beginning=reader.beginning_of,
    hook=Hook(plugin.hook_edits, plugin.installed_hook),
    write=writer.write,
)
