"""The catalog's list of the files that each conversation has asked a tool to edit."""

from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.format.edits import edits_by_call


def _edited_files(contents: Contents) -> list[str]:
    items = (each.entry.data for each in contents.entries if each.kind in ("call", "assistant"))
    return sorted(
        {edit.path for item in items for _, edits in edits_by_call(item) for edit in edits}
    )


EDITED_FILES = Section("edited files", _edited_files)
