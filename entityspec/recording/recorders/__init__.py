"""Wrappers that hand an env's steps to a writer."""
