"""The agent: a queue of turns, an event channel, state and plugins."""
