"""Push, pull and sync. The `git` program transfers the commits; this package combines them."""
