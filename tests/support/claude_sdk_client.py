"""One turn through the Claude Agent SDK: `STORE PROMPT [OPTIONS AS JSON]`. Prints the session."""

import asyncio
import json
import shutil
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

from apeira_gitstore.claude_agent_sdk import GitSessionStore


async def main(path, prompt, options="{}"):
    options = ClaudeAgentOptions(
        session_store=GitSessionStore(path),
        cli_path=shutil.which("claude"),
        allowed_tools=["Bash", "Agent"],
        **json.loads(options),
    )
    async for message in query(prompt=prompt, options=options):
        assert "MirrorError" not in type(message).__name__, message
        if isinstance(message, ResultMessage):
            session = message.session_id
    print(session)


asyncio.run(main(*sys.argv[1:]))
