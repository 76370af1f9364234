"""The one way in which a store forgets. `docs/secrets.md` has the rules.

An erasure rewrites history in the clone that makes it, and leaves a record of the entries' ids.
A clone that fetches the record puts its old copies out of sight, and destroys them only when told.
"""
