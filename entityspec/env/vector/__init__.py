"""Many envs stepped and encoded as one."""
