"""Redaction and purging, the only ways to destroy history. `docs/secrets.md` has the rules.

An erasure rewrites history in the clone that makes it, and leaves a record of the entries' ids.
A clone that fetches the record moves its old copies to hidden refs, until it accepts or restores.
"""
