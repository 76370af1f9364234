"""Help with your own tests: a scripted model, and replaying a stored conversation."""

from apeira.testing.replaying import replay
from apeira.testing.scripting import ScriptedRunner, scripted, tool_call

__all__ = ["ScriptedRunner", "replay", "scripted", "tool_call"]
