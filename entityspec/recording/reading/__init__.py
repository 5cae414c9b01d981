"""Datasets, their episodes, and samples and chunks of their steps."""
