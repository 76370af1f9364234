"""Help with your own tests: a scripted model, and replaying a stored conversation."""

from apeira.testing.conversation_replay import replay
from apeira.testing.scripted_runner import ScriptedRunner, scripted, tool_call

__all__ = ["ScriptedRunner", "replay", "scripted", "tool_call"]
