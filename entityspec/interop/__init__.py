"""Other env and trainer APIs: one module for each, behind an extra of its own."""
