"""What the sources share: the protocol, the form that they read into, and their tools."""
