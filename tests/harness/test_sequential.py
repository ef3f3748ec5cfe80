"""How rounds are spent and findings merged, on scripted readings."""

import random
from collections import Counter

import pytest

from spbench.harness.compare import sequential
from spbench.harness.compare.evidence import by_status, settle
from spbench.harness.compare.matchups import Matchup
from spbench.harness.scheduler import Entry
from spbench_runner.case import Contender
from spbench_runner.faults import Fault


class Scripted:
    """A scheduler for which the case's name says how the head behaves. A pair takes a second."""

    start_seconds = 0

    def __init__(self):
        self.rounds = Counter()
        self.rng = random.Random(0)

    def run(self, rounds):
        for each in rounds:
            for task in each.tasks:
                task.posed = True
                self.read(*task.entries, each.pinned)

    def read(self, base, head, pinned):
        case = head.contender.case
        self.rounds[case, pinned] += 1
        if case.endswith("crashes") and self.rounds[case, pinned] == 2:
            (head if case == "crashes" else base).fault = Fault("failed", "boom")
        ratios = {"tripled": 3, "half": 1.5, "slower": 1.06, "faster": 0.8}
        ratio = (ratios | {"unthreaded": 0.9 if pinned else 1.8}).get(case.partition("-")[0], 1)
        ratio *= self.rng.lognormvariate(0, {"noisy": 0.2, "wild": 5}.get(case, 0.003))
        base.readings["time"].append([2.0, 2.0])
        head.readings["time"].append([2 * ratio] * 2)
        head.spent["time"] += 1


def questions_for(*cases, pinned=(True, False)):
    found = []
    for contender in (Contender(case, "ours") for case in cases):
        seconds = {("time", False): 2}
        entries = (Entry(contender, side, call_seconds=seconds) for side in ("base", "head"))
        found += settle(Matchup(contender, *entries), "time", pinned)
    return found


def measured(stage, asked, budget, progress=print, calm=1e9):
    for question in (question for question in asked if not question.pinned):
        stage.read(*question.matchup.entries, False)  # As the check does.
    questions = sequential.Questions(asked, progress)
    questions.measure(stage, budget, calm)
    return questions


def decide(*arguments):
    return measured(*arguments).findings()


def test_a_stall_while_blocks_are_planned_does_not_give_the_sides_unlike_ones_for_good():
    (question,) = questions_for("same", pinned=(True,))
    base, head = question.matchup.entries
    base.call_seconds["time", True], head.call_seconds["time", True] = 2, 50
    measured(Scripted(), [question], 0)
    assert head.call_seconds["time", True] == pytest.approx(2, rel=0.05)


def test_time_goes_to_the_undecided_and_the_worse_news_counts():
    stage = Scripted()
    cases = ("same", "slower", "faster", "unthreaded", "noisy", "crashes", "base crashes")
    found = {f.case: f for f in decide(stage, questions_for(*cases), 1e9, print)}
    assert {case: finding.verdict for case, finding in found.items()} == {
        "same": "unchanged",
        "slower": "slower",
        "faster": "faster",
        "unthreaded": "slower",
        "noisy": "inconclusive",
    }
    assert (found["slower"].cores, found["unthreaded"].cores) == ("one", "all")
    assert found["slower"].low < 1.06 < found["slower"].high
    assert [stage.rounds[case, True] for case in ("same", "slower", "noisy")] == [4, 8, 48]


@pytest.mark.parametrize(
    ("impl", "base", "head", "verdict"),
    [
        ("spbench", "ok", "skipped", "broken"),
        ("spbench", "ok", "unsupported", "removed"),
        ("spbench", "wrong", "wrong", "broken"),
        ("spbench", "unsupported", "failed", "broken"),
        ("spbench", "skipped", "skipped", "not-compared"),
        ("bcoo", "wrong", "wrong", "not-compared"),
        ("bcoo", "ok", "wrong", "broken"),
        ("bcoo", "unsupported", "ok", "not-compared"),
        ("spbench", "failed", "ok", "not-compared"),
    ],
)
def test_statuses(impl, base, head, verdict):
    contender = Contender("case", impl, own=impl == "spbench")
    faults = (None if status == "ok" else Fault(status, "why") for status in (base, head))
    entries = (Entry(contender, None, fault) for fault in faults)
    assert by_status(Matchup(contender, *entries)).verdict == verdict


def test_with_no_budget_every_case_gets_first_pairs_and_a_gross_one_its_verdict():
    for case, pairs in (("tripled", 4), ("half", 8), ("unthreaded", 8)):
        calm, gross = decide(Scripted(), questions_for("calm", case), 0)
        assert (calm.pairs, gross.verdict, gross.pairs) == (2, "slower", pairs)


def test_a_time_that_may_have_doubled_is_measured_on_and_then_owned_up_to():
    questions = measured(Scripted(), questions_for("calm", "wild", pinned=(True,)), 0)
    (unsettled,) = questions.unsettled()
    assert (unsettled.matchup.contender.case, len(unsettled.log_ratios)) == ("wild", 48)


def test_a_gross_change_takes_four_pairs_and_is_told_as_it_comes():
    told = []
    (found,) = decide(Scripted(), questions_for("tripled"), 1e9, told.append)
    assert (found.verdict, found.pairs) == ("slower", 4)
    news = [line.partition(" -> ")[0] for line in told if not line.startswith("Round")]
    assert news == [f"{word}: tripled ours time 2.00 s" for word in ("first pair", "slower")]


def test_a_short_budget_goes_to_the_suspicious_case(monkeypatch):
    stage, cases = Scripted(), ["slower", *(f"calm-{n}" for n in range(30))]
    questions = questions_for(*cases, pinned=(True,))
    monkeypatch.setattr(sequential.time, "monotonic", stage.rounds.total)  # A second a pair.
    found = Counter(finding.verdict for finding in decide(stage, questions, 90, print))
    assert found["slower"] == 1
    assert found["unchanged"] > 0 < found["inconclusive"]


@pytest.mark.parametrize(("slowed", "seconds"), [(0, 40), (20, 160)])
def test_overtime_is_only_for_what_looks_slower(monkeypatch, slowed, seconds):
    stage = Scripted()
    cases = [f"{'slower' if n < slowed else 'calm'}-{n}" for n in range(20)]
    questions = questions_for(*cases, pinned=(True,))
    monkeypatch.setattr(sequential.time, "monotonic", stage.rounds.total)
    found = Counter(finding.verdict for finding in decide(stage, questions, 500, print, 20))
    assert (found["slower"], stage.rounds.total()) == (slowed, seconds)


@pytest.mark.parametrize(("planted", "small_change"), [(False, "inconclusive"), (True, "slower")])
def test_overtime_is_short_once_there_is_an_alarm(monkeypatch, planted, small_change):
    stage = Scripted()
    questions = questions_for("tripled", "slower", pinned=(True,))
    for question in questions:
        question.matchup.head.planted = 0.1 * planted
    monkeypatch.setattr(sequential.time, "monotonic", stage.rounds.total)
    found = decide(stage, questions, 500, print, 7)
    assert [finding.verdict for finding in found] == ["slower", small_change]
