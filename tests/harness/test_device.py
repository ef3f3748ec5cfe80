"""Measuring on an accelerator, against stand-ins for its profiler, allocator and workers."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from sparse_cases import ROOT, SMOKE, cases, loaded, own_side

from spbench.errors import Refused
from spbench.harness import Skipped, Unsupported, run
from spbench.harness.compare.evidence import Question, Standard
from spbench.harness.compare.matchups import Matchup, in_rounds
from spbench.harness.compare.sequential import Questions
from spbench.harness.project import Project
from spbench.harness.scheduler import Entry, Scheduler, Task
from spbench.harness.settings import current_profile, find_project
from spbench.harness.sides import survey
from spbench.harness.sides.side import Side
from spbench.harness.worker import Worker, WorkerLost, _environment
from spbench.report.terminal.progress import render_case
from spbench_runner.case import Contender
from spbench_runner.faults import Fault, Wrong
from spbench_runner.measuring import device, memory

NAME = "matmul/vec/stencil-small"


def profile_of(planes):
    """A real XSpace, from planes of lines of (start, length) in microseconds."""

    def line(number, name, spans):
        events = (
            f"events {{ metadata_id: 1 offset_ps: {start * 10**6} duration_ps: {length * 10**6} }}"
            for start, length in spans
        )
        return f'lines {{ id: {number} name: "{name}" {" ".join(events)} }}'

    text = " ".join(
        f'planes {{ name: "{plane}" {" ".join(line(i, *x) for i, x in enumerate(lines.items()))} '
        'event_metadata { key: 1 value { id: 1 name: "kernel" } } }'
        for plane, lines in planes.items()
    )
    return jax.profiler.ProfileData.from_text_proto(text)


def test_a_gpu_is_busy_while_any_stream_is_and_the_slowest_counts():
    profile = profile_of(
        {
            "/host:CPU": {"Stream #0": [(0, 900)]},
            "/device:GPU:0": {
                "Stream #7(Compute)": [(0, 10), (20, 5), (100, 10), (120, 9)],
                "Stream #8(Memset)": [(8, 4), (101, 2)],
                "XLA Modules": [(0, 25), (100, 29)],
            },
            "/device:GPU:1": {"Stream #7(Compute)": [(0, 18), (100, 3)]},
            "/device:GPU:2": {},
        }
    )
    assert device.busy_seconds(profile, 2) == pytest.approx([18e-6, 19e-6])
    assert device.busy_seconds(profile, 4) is None, "Six events do not make four equal calls."


def test_a_tpu_is_timed_by_its_whole_programs():
    lines = {"XLA Modules": [(0, 30), (50, 32)], "XLA Ops": [(0, 5), (9, 9), (50, 5)]}
    assert device.busy_seconds(profile_of({"/device:TPU:0": lines}), 2) == [30e-6, 32e-6]


def test_a_trace_without_device_work_gives_no_samples(monkeypatch):
    seen = []
    busy_seconds = device.busy_seconds
    monkeypatch.setattr(device, "busy_seconds", lambda *a: seen.append(a) or busy_seconds(*a))
    assert device.traced_samples(lambda: jnp.ones(3).block_until_ready(), 3, 10) is None
    profile, calls = seen[-1]
    assert calls == 30 and any(plane.name == "/host:CPU" for plane in profile.planes)

    monkeypatch.setattr(device, "busy_seconds", lambda *_: [1] * 10 + [2] * 10 + [6] * 10)
    assert device.traced_samples(lambda: None, 3, 10) == [1, 2, 6]


def test_a_trace_that_lost_an_event_is_taken_again(monkeypatch):
    spans = [(0, 4), (5, 1), (10, 4), (15, 2)]
    traces = (profile_of({"/device:GPU:0": {"Stream #7": x}}) for x in (spans[1:], spans))
    monkeypatch.setattr(device, "profile_of", lambda *_: next(traces))
    assert device.traced_samples(lambda: None, 2, 1) == pytest.approx([5e-6, 6e-6])


def test_a_peak_is_not_hidden_by_an_earlier_higher_one(monkeypatch):
    stats = {"bytes_in_use": 1000, "peak_bytes_in_use": 9000}

    def allocate(size):
        stats["bytes_in_use"] += size
        stats["peak_bytes_in_use"] = max(stats.values())

    def put(array, _):
        allocate(array.nbytes)
        return SimpleNamespace(block_until_ready=lambda: None)

    monkeypatch.setattr(jax, "device_put", put)
    gpu = SimpleNamespace(memory_stats=lambda: dict(stats))
    assert device.peak_bytes(lambda: (allocate(300), allocate(-200)), [gpu]) == 300
    with pytest.raises(Unsupported, match="no peak"):
        device.peak_bytes(lambda: None, jax.devices())


def a_side(commit=""):
    described = {"platform": "tpu", "timer": "device"}
    return Side(Project(ROOT, "any", ROOT), ROOT, ROOT, commit, described=described)


class Absent(Worker):
    """It starts no process."""

    def start(self):
        pass

    wait_until_up = start


@pytest.fixture
def workers(monkeypatch):
    """Stands in for the processes on a TPU. Lists whether each preallocates, and what it loads."""
    started, alive = [], []

    class OnTpu(Absent):
        def __init__(self, side, profile, preallocate, **_):
            super().__init__(side, profile)
            assert not alive, "A TPU admits one process at a time."
            alive.append(self)
            self.preallocates, self.impls = preallocate, []
            started.append((preallocate, self.impls))

        def close(self):
            alive.remove(self)

        def request(self, method, /, limit=0, impl=None, **_):
            self.impls.extend([impl] * (method == "load"))
            match method, impl:
                case "describe", _:
                    return self.side.described
                case "load", "scipy":
                    raise Fault("skipped", "it runs on the CPU")
                case "peak", _ if self.preallocates:
                    raise Fault("skipped", "not here")
                case "traced", "crashing":
                    self.holds = set()
                    self.impls.append("crash")
                    raise WorkerLost("failed", "the process crashed: Segmentation fault")
                case "traced", "bcsr":
                    return None
            return {"block": 9, "call_seconds": 9, "traced": [1], "peak": 512}.get(method, {})

    monkeypatch.setattr(run, "Scheduler", partial(Scheduler, start=OnTpu))
    return started


def rows_of(*impls):
    side = a_side()
    metrics = dict.fromkeys(impls, ("time", "peak_bytes")) | {"scipy": ("time",)}
    side.contenders = {(NAME, x): Contender(NAME, x, metrics=metrics[x], jit=False) for x in impls}
    return run.run_batch(run.Run.start(side, SMOKE), list(side.contenders.values()))


def test_the_peaks_take_one_more_process_without_preallocation(workers):
    records = rows_of("bcoo", "spbench", "scipy")
    assert [each for each in workers if not each[0]] == [(False, ["bcoo", "spbench"])]
    assert {record.timer for record in records} == {"device"}
    assert [record.value for record in records] == pytest.approx([1, 512, 1, 512, None])
    assert render_case(records).startswith(f"{NAME}, by the device's clock\n")


def test_one_failed_trace_puts_the_whole_case_on_the_wall_clock(workers):
    records = rows_of("bcsr", "spbench", "scipy")
    assert {record.timer for record in records} == {"wall"}
    assert [record.value for record in records] == pytest.approx([9, 512, 9, 512, None])
    assert render_case(records).startswith(f"{NAME}, by the wall clock\n")


def test_a_crash_of_the_profiler_keeps_the_wall_times_and_fails_nothing(workers):
    records = rows_of("crashing", "spbench")
    assert {(record.timer, record.status) for record in records} == {("wall", "ok")}
    assert [record.value for record in records] == pytest.approx([9, 512, 9, 512])
    assert any("crash" in impls for _, impls in workers)


def test_the_wall_clock_can_be_forced(workers, monkeypatch):
    monkeypatch.setenv("SPBENCH_TIMER", "wall")
    assert {record.timer for record in rows_of("crashing", "spbench")} == {"wall"}
    assert not any("crash" in impls for _, impls in workers)
    monkeypatch.setenv("SPBENCH_TIMER", "sundial")
    with pytest.raises(Refused, match="SPBENCH_TIMER is 'sundial'"):
        rows_of("spbench")


@pytest.mark.parametrize(
    ("named", "given"), [("cuda", "cuda,cpu"), ("tpu,cpu", "tpu,cpu"), ("cpu", "cpu"), ("", "")]
)
def test_a_worker_always_has_the_cpu_too(monkeypatch, named, given):
    monkeypatch.setenv("JAX_PLATFORMS", named)
    assert _environment(a_side(), 1, True)["JAX_PLATFORMS"] == given


@pytest.mark.parametrize("name", ["matmul/cols64/powerlaw-small", "grad/cols64/powerlaw-small"])
def test_only_the_tf32_rival_may_round_its_factors(name):
    case = cases(SMOKE.on("cuda"))[name]
    assert "dense-tf32" in case.rivals and "dense-tf32" not in cases(SMOKE)[name].impls
    assert "HIGHEST" in loaded(case, "dense").program
    assert "HIGHEST" not in loaded(case, "dense-tf32").program

    def given(impl, change):
        stock = case.impls[impl]
        changed = replace(stock, run=lambda *args: stock.run(*map(change, args)))
        return loaded(replace(case, impls={impl: changed}), impl)

    ten_bits = partial(jax.lax.reduce_precision, exponent_bits=8, mantissa_bits=10)
    given("dense-tf32", ten_bits)
    with pytest.raises(Wrong):
        given("dense", ten_bits)
    with pytest.raises(Wrong):
        given("dense-tf32", lambda x: x.at[0].set(0))


def test_a_devices_peak_is_taken_only_without_preallocation(monkeypatch):
    ready = loaded(cases(SMOKE)[NAME], "bcoo")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(device, "peak_bytes", lambda call, devices: 777)
    monkeypatch.delenv(memory.PREALLOCATE, raising=False)
    with pytest.raises(Skipped, match="a process of its own"):
        ready.peak_bytes()
    monkeypatch.setenv(memory.PREALLOCATE, "false")
    assert ready.peak_bytes() == 777
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert ready.temp_bytes > 0
    assert ready.peak_bytes() == 777 + ready.temp_bytes, "Its scratch was reserved on loading."


@pytest.mark.slow
def test_a_run_on_another_platform_than_the_one_named_stops(monkeypatch):
    monkeypatch.setattr(survey, "named_platform", lambda: "cuda")
    with pytest.raises(Refused, match="asks for cuda, but JAX runs on cpu"):
        own_side()


def test_an_accelerator_gets_larger_cases_and_a_gpu_gets_cusparse(monkeypatch):
    listed = {}
    for platform in ("cpu", "cuda", "tpu"):
        monkeypatch.setenv("JAX_PLATFORMS", platform)
        listed[platform] = cases(current_profile("default"))
        assert listed[platform].keys() <= cases(current_profile("full")).keys()
    assert "matmul/vec/powerlaw-large" in listed["tpu"].keys() - listed["cpu"].keys()
    rivals = [name for name, found in listed.items() if "cusparse" in found["matmul/vec/fem"].impls]
    assert rivals == ["cuda"]


def test_cusparse_gets_csr_first_and_then_coo_with_its_lowering_on():
    case = cases(SMOKE.on("cuda"))[NAME]
    formats = []

    def refusing(a, x):
        formats.append((type(a).__name__, jax.config.jax_bcoo_cusparse_lowering))
        if len(formats) == 1:
            raise NotImplementedError
        return a @ x

    first = case.impls["jax-cusparse"]
    second = replace(first.otherwise, run=refusing, calls=None)
    loaded(replace(case, impls={"it": replace(first, run=refusing, otherwise=second)}), "it")
    assert formats[:2] == [("BCSR", True), ("BCOO", True)]


def test_a_fallback_is_never_stored_as_cusparse():
    with pytest.raises(Unsupported, match="does not lower this to cusparse"):
        loaded(cases(SMOKE.on("cuda"))[NAME], "jax-cusparse")
    assert not jax.config.jax_bcoo_cusparse_lowering


def test_a_pull_request_on_a_gpu_builds_with_nvcc(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    settings = find_project(ROOT).build_env
    assert settings["SPBENCH_CUDA"] == "ON"
    makefile = (ROOT / "Makefile").read_text()
    assert settings["CUDA_HOME"].replace("{prefix}", "$(abspath $(VENV))") + "/bin" in makefile


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("traces", "ratio"), [((True, True), 2), ((True, False), 1)])
def test_a_comparison_takes_the_devices_clock_if_both_sides_have_it(platform, traces, ratio):
    """The head's kernel takes twice as long, which dispatch hides from the wall clock."""

    class OnDevice(Absent):
        def request(self, method, /, limit=0, count=0, **_):
            side = int(self.side.commit)
            if method == "traced":
                return [5e-6 * (1 + side)] * count if traces[side] else None
            answers = {"describe": {"platform": platform}, "block": 6e-5, "call_seconds": 6e-5}
            return answers.get(method, {})

    contender, standard = Contender(NAME, "it"), Standard(0.05, 48)
    matchup = Matchup(contender, *(Entry(contender, a_side(side)) for side in "01"))
    questions = Questions([Question(matchup, "time", False, standard)], print)
    with Scheduler(SMOKE.on(platform), OnDevice) as scheduler:
        scheduler.run(in_rounds([Task(matchup.entries, {"time": standard.pace}, traced=True)]))
        questions.measure(scheduler, 1e9, 1e9)
    (found,) = questions.findings()
    assert (found.ratio, found.timer) == (pytest.approx(ratio), "device" if ratio > 1 else "wall")
