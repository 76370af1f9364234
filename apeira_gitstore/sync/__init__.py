"""Push, pull and sync. The `git` program transfers the commits; this package combines them.

Start at `exchange.py`. Throughout, "ours" and "here" are this clone, and "theirs" and "there" are
the remote. A conversation's "info" is the ref that holds its title, metadata and active branch.
"""
