"""Redaction and purging, the only ways to destroy history. `docs/secrets.md` has the rules.

An erasure rewrites history in the clone that makes it, and leaves a record of the entries' ids.
A clone that fetches the record moves its old copies to hidden refs, until it accepts or restores.

The modules here share these words:

- An old copy is an erased entry as it was before the erasure.
- A mark is the text that a redaction leaves in place of what it removes.
- A record is what an erasure publishes. A note is what one clone remembers about it, privately.
- A fingerprint recognises a redacted text, without holding it.
- A branch is approved for an erasure if a preview listed it, so that a push may rewrite it.
- A leftover is a place that may still hold what was erased, with the command that cleans it.
- Refs that are going are those that a purge deletes.
"""
