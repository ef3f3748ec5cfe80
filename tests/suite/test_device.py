"""Measuring on an accelerator, against stand-ins for its profiler, allocator and workers."""

import pickle
from dataclasses import asdict
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.sparse import _lowerings

from spbench.suite import device, measure, registry, run, server
from spbench.suite.case import Measurement, Unsupported
from spbench.suite.checkout import Revision
from spbench.suite.paired import side
from spbench.suite.profiles import PROFILES, current_profile
from spbench.suite.worker import WorkerLost

SMOKE = PROFILES["smoke"]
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


def test_a_trace_without_device_work_is_stored_as_wall_time(monkeypatch):
    seen = []
    busy_seconds = device.busy_seconds
    monkeypatch.setattr(device, "busy_seconds", lambda *a: seen.append(a) or busy_seconds(*a))
    wall = Measurement("time", value=1.0, samples=[1.0] * 3, number=50)
    found = measure._on_the_device(wall, lambda: jnp.ones(3).block_until_ready())
    assert (found.timer, found.value) == ("wall", 1.0)
    ((profile, calls),) = seen
    assert calls == 30 and any(plane.name == "/host:CPU" for plane in profile.planes)

    monkeypatch.setattr(device, "busy_seconds", lambda *_: [1] * 10 + [2] * 10 + [6] * 10)
    found = measure._on_the_device(wall, lambda: None)
    assert (found.timer, found.value, found.samples, found.number) == ("", 2, [1, 2, 6], 10)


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


@pytest.fixture
def workers(monkeypatch):
    """Stands in for workers on a TPU. Lists each one's environment and requests."""
    started, alive = [], []

    class Worker:
        def __init__(self, environment):
            self.requests = []
            started.append((environment, self.requests))

        def __enter__(self):
            assert not alive, "A TPU admits one process at a time."
            alive.append(self)
            return self

        def __exit__(self, *_):
            alive.remove(self)

        def request(self, name, seconds, impl=None, **_):
            self.requests.append((name, impl))
            if name == "describe":
                return {"platform": "tpu", "timer": "device"}
            if name == "peak":
                return [asdict(Measurement("peak_bytes", value=512))]
            if impl == "scipy":
                return [asdict(Measurement("time", "skipped", "it runs on the CPU"))]
            time = Measurement("time", value=1, params={"wall_seconds": 9})
            if impl == "bcsr":
                time = Measurement("time", value=8, timer="wall")
            return [asdict(time), asdict(Measurement("peak_bytes", "skipped", "not here"))]

    monkeypatch.setattr(run, "Worker", Worker)
    return started


def test_each_peak_takes_a_fresh_process_without_preallocation(workers):
    started = run.Run.start(SMOKE, Revision())
    records = run.run_case(started, registry.cases(SMOKE)[NAME], ["bcoo", "spbench", "scipy"])
    assert workers[1:] == [
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, [("peak", impl)])
        for impl in ("bcoo", "spbench")
    ]
    assert {record.timer for record in records} == {"device"}
    assert [record.value for record in records] == [1, 512, 1, 512, None]


def test_one_failed_trace_puts_the_whole_case_on_the_wall_clock(workers):
    started = run.Run.start(SMOKE, Revision())
    records = run.run_case(started, registry.cases(SMOKE)[NAME], ["bcsr", "spbench", "scipy"])
    assert {record.timer for record in records} == {"wall"}
    assert [record.value for record in records] == [8, 512, 9, 512, None]


def test_a_comparison_takes_the_peak_from_the_device(monkeypatch, tmp_path):
    (tmp_path / "saved").write_bytes(pickle.dumps(registry.cases(SMOKE)[NAME].inputs()))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(device, "peak_bytes", lambda call, devices: 777)
    monkeypatch.setattr(side, "_cases", lambda: registry.cases(SMOKE))
    one = side.Side()
    with one._stack:
        reply = one.load(NAME, "bcoo", str(tmp_path / "saved"), check=False, peak=True, core=None)
    assert reply["peak_bytes"] == 777


def test_a_run_on_another_platform_than_the_one_named_stops(workers, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,tpu")
    with pytest.raises(WorkerLost, match="asks for cuda, but JAX runs on tpu"):
        run.run_case(run.Run.start(SMOKE, Revision()), registry.cases(SMOKE)[NAME])


def test_an_accelerator_gets_larger_cases_and_a_gpu_gets_cusparse(monkeypatch):
    listed = {}
    for platform in ("cpu", "cuda", "tpu"):
        monkeypatch.setenv("JAX_PLATFORMS", platform)
        listed[platform] = registry.cases(current_profile("default"))
        assert listed[platform].keys() <= registry.cases(current_profile("full")).keys()
    assert "matmul/vec/powerlaw-large" in listed["tpu"].keys() - listed["cpu"].keys()
    rivals = [name for name, cases in listed.items() if "cusparse" in cases["matmul/vec/fem"].impls]
    assert rivals == ["cuda"]


@pytest.mark.parametrize(
    ("operation", "call"), [("vec", "csr_matvec"), ("transposed-vec", "coo_matvec")]
)
def test_cusparse_gets_the_format_that_reaches_it(monkeypatch, operation, call):
    calls = []

    def for_cuda(run, args, prepare):
        traced = jax.jit(lambda *args: run(*args)).trace(*args)
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
        calls.extend(measure._custom_calls(program))
        return measure.Ready(lambda: run(*args), prepare, program=program)

    builders = {f"build_{name}_matvec_descriptor": lambda *_: (8, b"") for name in ("csr", "coo")}
    monkeypatch.setattr(_lowerings, "_get_module", lambda _: SimpleNamespace(**builders))
    monkeypatch.setattr(measure, "_compile", for_cuda)
    monkeypatch.setattr(measure, "peak_of", lambda call: 1)
    monkeypatch.setattr(server, "_cases", lambda _: registry.cases(SMOKE.on("cuda")))
    for request in (server._measure, server._peak):
        replies = request("smoke", f"matmul/{operation}/powerlaw-small", "cusparse")
        assert {reply["status"] for reply in replies} == {"ok"}
    assert [name.partition("_ffi")[0] for name in calls] == [f"cusparse_{call}"] * 2


def test_a_fallback_is_never_stored_as_cusparse():
    case = registry.cases(SMOKE.on("cuda"))[NAME]
    found = measure.measure(measure.Problem.of(case), case.impls["cusparse"], SMOKE)
    assert {(m.status, m.reason) for m in found} == {
        ("unsupported", "stock JAX does not lower this to cusparse")
    }
    assert not jax.config.jax_bcoo_cusparse_lowering
