"""Who is timed when, and for how long."""

import io
from collections import Counter

import pytest

from spbench.harness import progress
from spbench.harness.other_work import OtherWork
from spbench.harness.plugins.asv_benchmarks import selected
from spbench.harness.race import still_open
from spbench.harness.run import batches
from spbench.harness.scheduler import Entry, take_turns
from spbench_runner.case import Contender
from spbench_runner.faults import Fault
from spbench_runner.profiles import PROFILES

FULL = PROFILES["full"]


def test_sides_alternate_and_each_is_ahead_equally_often():
    order = []
    found = take_turns({"a": 8, "b": 8, "slow": 2}, lambda *x: order.append(x) or 1)
    assert list(map(len, found.values())) == [8, 8, 2]
    assert sorted(side for side, first in order if first) == ["a", "b", "slow"]
    quick = [side for side, _ in order if side != "slow"]
    assert Counter(zip(quick[::2], quick[1::2], strict=True)) == {("a", "b"): 4, ("b", "a"): 4}


def processes(spending=0, **times):
    entries = [Entry(Contender("a/b", impl), None) for impl in times]
    waiting = [*entries]
    entries.append(Entry(Contender("a/b", "broken"), None, Fault("failed", "no")))
    while waiting:
        for entry in waiting:
            noise = (
                1.06 ** (len(entry.readings["time"]) % 3 - 1)
                if entry.contender.impl == "one"
                else 1
            )
            entry.readings["time"].append([times[entry.contender.impl] * noise])
            entry.spent["time"] += spending
        waiting = still_open(entries, FULL)
    return [len(entry.readings["time"]) for entry in entries]


def test_processes_go_where_the_answer_is_open():
    assert processes(one=1e-3, close=1.02e-3, clear=3e-3, far=0.03, slow=9) == [12, 12, 9, 3, 2, 0]


def test_one_that_is_costly_to_load_stops_sooner_unless_it_leads():
    assert processes(FULL.spend_seconds * 0.3, one=1e-3, other=3e-3) == [7, 4, 0]


def test_a_batch_holds_whole_cases_with_the_same_devices():
    every = [Contender(f"a/{n}", impl, devices=1 + (n == 3)) for n in range(42) for impl in "xy"]
    found = list(batches(every, FULL))
    assert list(map(len, found)) == [42, 40, 2]
    assert {each.case for each in found[2]} == {"a/3"}


def test_only_what_asv_will_ask_for_joins_a_batch(tmp_path):
    (tmp_path / "a.py").touch()
    every = [Contender(f"a/{name}", impl) for name in ("m-2", "m-1", "n") for impl in "xy"]
    assert selected(tmp_path, every, [r"a\.m_..track_time\('x"]) == [*every[2:4], *every[:2]]
    assert len(selected(tmp_path, every, [])) == 6


def test_other_work_is_a_share_of_the_cores_once_there_is_enough_to_tell():
    assert OtherWork.share([OtherWork(0.1, 0.4), OtherWork(0.3, 0.4)]) == pytest.approx(0.5)
    assert OtherWork.share([OtherWork(0.02, 0.02)]) is None


def test_a_log_gets_a_line_a_minute_with_the_time_left(monkeypatch):
    monkeypatch.setattr(progress, "monotonic", iter([0, 20, 120, 480]).__next__)
    countdown = progress.Countdown(8, io.StringIO())
    for cases in (0, 1, 1, 6):
        countdown.advance(cases)
    assert countdown.stream.getvalue().splitlines() == [
        "Measuring 8 cases: 0%",
        "Measuring 8 cases: 25%, about 6 min left",
        "Measuring 8 cases: 100% in 8 min",
    ]
