"""The strategies, which `entityspec.testing` exposes."""
