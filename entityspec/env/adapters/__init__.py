"""The record of a step, for an env inside wrappers or from another library."""
