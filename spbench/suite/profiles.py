"""How much to measure, as chosen by SPBENCH_PROFILE."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    name: str
    samples: int
    sample_seconds: float  # Fast calls are looped until a sample is this long.
    dense_budget_bytes: int
    timeout_seconds: float  # For one implementation of one case.


# asv cannot call any change significant with fewer than seven samples.
MIN_SAMPLES = 7

PROFILES = {
    profile.name: profile
    for profile in (
        Profile("smoke", MIN_SAMPLES, 0.002, 64 << 20, 120),
        Profile("default", 15, 0.01, 512 << 20, 300),
        Profile("full", 31, 0.03, 4 << 30, 1200),
    )
}


def current_profile() -> Profile:
    name = os.environ.get("SPBENCH_PROFILE") or "default"
    if name not in PROFILES:
        raise ValueError(f"SPBENCH_PROFILE is {name!r}. Use one of {', '.join(PROFILES)}.")
    return PROFILES[name]
