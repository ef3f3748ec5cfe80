"""How much to measure."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Profile:
    name: str
    samples: int  # The blocks of an implementation in one process.
    sample_seconds: float  # Fast calls are looped until a block is this long.
    processes: int  # The fewest, unless an implementation is far behind, or slow.
    most_processes: int
    spend_seconds: float  # On an implementation's further processes, once it has three.
    load_budget_bytes: int
    platform: str = "cpu"
    compiles: int = 1  # The processes that time the compiler. Later ones reuse the programs.
    # They share the cost of starting JAX, but their inputs wait on disk and a killed run loses all.
    batch_cases: int = 100

    def on(self, platform: str) -> "Profile":
        """An accelerator gets more room, for the larger cases that it needs."""
        if platform == "cpu" or self.name == "smoke":
            return replace(self, platform=platform)
        return replace(self, platform=platform, load_budget_bytes=4 * self.load_budget_bytes)


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("smoke", 4, 0.001, 3, 3, 0, 64 << 20),
        Profile("default", 6, 0.0015, 6, 6, 0.3, 512 << 20),
        Profile("full", 6, 0.0015, 9, 12, 0.7, 4 << 30, compiles=2, batch_cases=40),
    )
}
