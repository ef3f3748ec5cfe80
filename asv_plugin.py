"""Makes a bare `asv run` work. asv finds a plug-in only here."""

from benchmarks import PROJECT, load

_plugin = load("harness.plugins.asv_setup")


def setup() -> None:
    _plugin.setup(PROJECT)
