import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for any test that imports ONNX Runtime before entityspec.runtime does

# Only the health check on speed is off: a busy machine must not fail a test.
_untimed = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=60, derandomize=True, **_untimed)
settings.register_profile("long", max_examples=3000, derandomize=False, **_untimed)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

if settings().derandomize:
    # Hypothesis also draws constants from whichever of our modules are loaded, and has no setting against it.
    # That would make a seeded test depend on the tests that ran before it.
    providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips_in_ci((yield))


def _without_skips_in_ci(report):
    """CI installs everything, so a skip there is a test that nobody runs."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"In CI nothing may be skipped. {report.longrepr[-1]}"
    return report
