"""ATIF, the Agent Trajectory Interchange Format of Harbor and others."""

from apeira_gitstore.sources.atif import reader
from apeira_gitstore.sources.common.protocol import Format

SOURCE = Format(
    name="atif",
    label="ATIF",
    fits=reader.fits,
    read=reader.read,
    may_be_plain_json=True,
    is_from_an_agent=True,
)
