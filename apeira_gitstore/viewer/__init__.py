"""The page of `apeira view`: written to a file, or served from the store."""
