"""Sample environments."""
