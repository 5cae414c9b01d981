"""Envs whose author keeps all games in arrays."""
