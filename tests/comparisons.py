"""Small comparisons for tests."""

from spbench.history.comparison import Compared, Comparison, Verdict

BASE, HEAD = "a1" * 20, "b2" * 20


def finding(verdict="slower", **changes):
    names = {"case": "matmul/vec", "impl": "spbench", "metric": "time", "evidence": "paired"}
    figures = {"ratio": 1.2, "low": 1.15, "high": 1.25, "base": 1e-3, "head": 1.2e-3, "pairs": 8}
    return Verdict(verdict=verdict, **names | figures | changes)


def comparison(*cases, **changes):
    values = {
        "base": Compared(commit=BASE, jax="0.12.1", jaxlib="0.12.1"),
        "head": Compared(commit=HEAD, jax="0.12.1", jaxlib="0.12.1"),
        "machine": "xeon-2c-cpu",
        "platform": "cpu",
        "device": "Xeon",
        "threads": 2,
        "started": "2026-01-01T00:00:00+00:00",
        "seconds": 61.5,
        "false_alarm_rate": 0.01,
        "confidence": 0.99,
        "arguments": [BASE, HEAD, "--cases=vec|mat"],
    }
    return Comparison(cases=list(cases), **values | changes)
