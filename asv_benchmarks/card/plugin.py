"""For pytest: run the device tests alone, print each failure at once, and outlive a fault."""

import os

import pytest

# Fixtures that put a test on the device.
ON_DEVICE = {"library", "cuda", "needs_a_card"}


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(Survivor() if is_worker else Printer(config))


def pytest_collection_modifyitems(config, items):
    others = [item for item in items if ON_DEVICE.isdisjoint(item.fixturenames)]
    items[:] = [item for item in items if not ON_DEVICE.isdisjoint(item.fixturenames)]
    config.hook.pytest_deselected(items=others)


class Printer:
    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)

    pytest_collectreport = pytest_runtest_logreport


class Survivor:
    """After a kernel's fault every later call fails, so pytest-xdist must start a new worker."""

    has_failed = False

    def pytest_runtest_logreport(self, report):
        self.has_failed |= report.failed

    def pytest_runtest_logfinish(self):
        if self.has_failed:
            from numba import cuda

            self.has_failed = False
            try:
                cuda.synchronize()
            except Exception:
                os._exit(1)
