"""Sessions: the branch rules that all storages share, and branches in an append-only log."""
