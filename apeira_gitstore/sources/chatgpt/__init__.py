"""ChatGPT's data export."""

from apeira_gitstore.sources.chatgpt import reader
from apeira_gitstore.sources.common.protocol import Format

SOURCE = Format(
    name="chatgpt", label="ChatGPT", fits=reader.fits, read=reader.read, may_be_plain_json=True
)
