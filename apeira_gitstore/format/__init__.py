"""Format version 1, as pure functions. `docs/format.md` describes it."""
