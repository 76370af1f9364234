"""The HTML page that `apeira view` writes."""
