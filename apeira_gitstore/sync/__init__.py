"""Push, pull and clone. The `git` program carries the commits; this package combines them."""
