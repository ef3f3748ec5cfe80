import pytest

from spbench.advice.bench.advice import advise
from spbench.advice.bench.session import Result
from spbench.history import units
from spbench.stats.intervals import times_of


def timed(impl, milliseconds, noise=0.0):
    time = milliseconds / 1000
    prepare = 0.0105 if impl in ("prepared", "mkl") else None
    by_process = [time] * 9
    if noise:  # It differs between them, or it would be the machine's pace.
        by_process = [time * (1 - noise) ** (n * (len(impl) % 3 - 1)) for n in (-1, 0, 1)]
    interval = times_of([by_process])[0].interval
    return Result(impl, "ok", time=time, prepare=prepare, interval=interval, by_process=by_process)


def advice(noise=0.0, **times):
    return advise([timed(impl, time, noise) for impl, time in times.items()])


def test_the_winner_its_margins_and_the_calls_that_repay_prepare():
    found = advice(dense=50, bcoo=20, bcsr=10, spbench=2, prepared=1, scipy=3)
    assert found.text == (
        "Use spbench after prepare (1.00 ms +-4%). "
        "It is 2.00x +-5% as fast as spbench on a plain BCOO, 3.00x +-5% as fast as SciPy, "
        "10.0x +-5% as fast as stock BCSR and 50.0x +-5% as fast as a dense array. "
        "prepare takes 10.5 ms, and pays for itself after 11 calls."
    )
    assert (found.use, found.runner_up, found.speedup) == ("prepared", "spbench", 2)
    assert found.speedup_interval == pytest.approx((1.91, 2.09), abs=0.01)
    assert found.prepare_pays_after_calls == 11


def test_dense_and_rivals_are_said_to_win():
    dense = advice(dense=1, spbench=3, prepared=4).text
    assert dense.startswith(
        "Use a dense array (1.00 ms +-4%), which beats spbench here. It is 3.00x"
    )
    assert "pays" not in dense + advice(dense=1, spbench=4, prepared=3).text
    slower = advice(dense=9, spbench=3, prepared=4).text
    assert slower.endswith("prepare never pays for itself: calls get slower.")
    rival = advice(mkl=1, scipy=2, spbench=6, prepared=3).text
    assert rival.startswith("Use MKL (1.00 ms +-4%), which beats spbench here.")
    assert (
        "3.00x +-5% as fast as spbench after prepare. Under jit, use spbench after prepare" in rival
    )


@pytest.mark.parametrize(("slower", "noise"), [(1.04, 0), (1.12, 0.1)])
def test_a_gap_within_the_noise_is_a_tie_that_goes_to_the_least_trouble(slower, noise):
    found = advice(noise, scipy=1, prepared=1.01, spbench=slower)
    assert (found.use, found.tied, found.speedup) == ("spbench", ("scipy", "prepared"), None)
    assert "A tie between spbench on a plain BCOO, SciPy and spbench after prepare." in found.text
    assert "as fast as" not in found.text
    assert found.prepare_pays_after_calls is None


def test_a_wide_and_noisy_tie_goes_to_the_faster_side():
    found = advice(0.5, prepared=1, spbench=2)
    assert (found.use, found.tied) == ("prepared", ("spbench",))
    assert "too high to say when prepare pays" in found.text


def test_what_has_no_time_is_never_recommended():
    lost = [Result("spbench", "wrong", "off"), Result("prepared", "skipped", "no time")]
    assert advise([*lost, timed("bcoo", 5)]).text == (
        "Do not use spbench on a plain BCOO: it gave a wrong result. "
        "Only stock BCOO could be measured, at 5.00 ms +-4%. Not measured: spbench after prepare."
    )
    assert advise(lost).use is None


def test_a_wide_interval_is_a_range():
    assert units.reach(15.9, (3.5, 66.7)) == "(3.50x to 66.7x)"
    assert units.time(0.002, (0.001, 0.004)) == "1.00 ms to 4.00 ms"


@pytest.mark.parametrize(("kept", "is_named"), [(0.011, True), (0.018, False)])
def test_the_allocator_is_named_where_it_would_help(kept, is_named):
    text = advise([Result("prepared", "ok", time=0.019, time_keeping_memory=kept)]).text
    assert ("MALLOC_MMAP_MAX_=0" in text, "it takes 11.0 ms" in text) == (is_named, is_named)
