"""`remote_storage`: a store whose authority is a Git remote, and whose folder is a cache."""
