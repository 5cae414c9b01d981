"""A Ray instance for one command, which talks to nothing beyond this machine."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from entityspec.errors import needs_extra


@contextmanager
def local_ray(cpus: int | None, **options: Any) -> Iterator[None]:
    """On loopback, with no dashboard and no usage statistics. Ray must not have been imported yet.

    `options` go to `ray.init`.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this means loopback only
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "error")
    with needs_extra("ray"):
        import ray

    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the clouds' metadata servers where it runs, unless it finds this
        # file at home. So its daemons get a home of their own, and its workers get the user's back.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        lent = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
        restore = partial(_set_variables, {name: os.environ.get(name) for name in lent})
        _set_variables(dict(lent))
        try:
            context = ray.init(
                "local",
                num_cpus=cpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"worker_process_setup_hook": lambda: restore()},
                **options,
            )
        finally:
            restore()
        with context:
            yield


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
