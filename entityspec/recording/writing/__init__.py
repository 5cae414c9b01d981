"""From steps and episodes to a file, with no env."""
