"""What all other parts share: entries, inputs, events, errors, tools and JSON values."""
