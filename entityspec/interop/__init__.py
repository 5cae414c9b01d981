"""One module for each outside system, each behind an extra of its own."""
