"""Where an agent keeps its entries."""
