"""The speed benchmark's machinery, on a tiny workload. No test depends on a time."""

import dataclasses
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pyg_setpool
from benchmarks import fsw_baselines, growth, measure, rivals, sort_baselines, speed
from benchmarks.contenders import Contender, bfloat16_contenders, sort_contenders
from benchmarks.measure import Measurement, make_step
from benchmarks.memory import MEASURABLE, peak_megabytes
from benchmarks.targets import gpu_ratios, latency_ratios, sort_ratios
from benchmarks.values import value_contenders
from benchmarks.weights import weight_ratios
from benchmarks.workloads import WORKLOADS, Workload
from pyg_setpool import FSWAggregation
from pyg_setpool.ops.backend import requested_backend

ARGUMENTS = ["neighbours", "--quick", "--rounds", "1", "--suite", "sort", "--suite", "attention"]


@pytest.fixture(autouse=True)
def _tiny(monkeypatch, set_threads):
    tiny = dataclasses.replace(
        WORKLOADS["neighbours"], draw_sizes=lambda _: np.arange(12), channels=8
    )
    monkeypatch.setitem(WORKLOADS, "neighbours", tiny)
    for name, sizes in {"threads": [3, 9], "clouds": [4, 4], "slide": [5000]}.items():
        monkeypatch.setitem(
            WORKLOADS, name, Workload(lambda _, s=sizes: np.array(s), 5, 1, channels=8)
        )
    for module in measure, growth:  # reading the real peak would take most of the time
        monkeypatch.setattr(module, "peak_megabytes", lambda work, device: 1.0)


def test_the_attention_page_is_written_with_its_plot(tmp_path):
    arguments = ["threads", "clouds", "slide", "--suite", "attention", "--out", str(tmp_path)]
    assert speed.main([*arguments, "--rounds", "1"]) in (0, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"attention-speed.md", "speed.png"}
    report = (tmp_path / "attention-speed.md").read_text("utf-8")
    for row in "PyG's padded / PMA", "Padded / ISAB", "UMBC, streamed / one-shot forward":
        assert f"| {row} |" in report


def test_every_contender_agrees_and_is_reported(capsys):
    assert speed.main(ARGUMENTS) in (0, 1)
    report = capsys.readouterr().out
    for row in "max", "SortAggregation", "FSPool, padded", "PSWE, set by set", "PSWE / floor":
        assert f"| {row} |" in report


def test_a_full_run_adds_latency_threads_and_the_plot(monkeypatch, tmp_path, set_threads):
    set_threads(2)
    monkeypatch.setattr(measure, "measure_start", lambda: (1, 1))  # it compiles the kernels afresh
    for suite in "rivals", "weights", "values", "growth":
        monkeypatch.delitem(speed.SUITES, suite)
    assert speed.main(
        ["clouds", "--rounds", "1", "--out", str(tmp_path), "--plot", str(tmp_path / "a.png")]
    ) in (0, 1)
    report = (tmp_path / "sort-speed.md").read_text("utf-8")
    for text in "| Microseconds | Over mean |", "| PMA |", "| FSPool, one thread / two |":
        assert text in report
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("corrupt", "what"),
    [(lambda out: out + 0.1, "values"), (lambda out: out + 0.1 * (out - out.detach()), "gradient")],
)
def test_no_time_is_reported_when_results_differ(monkeypatch, capsys, corrupt, what):
    original = sort_baselines.fspool_padded
    monkeypatch.setattr(sort_baselines, "fspool_padded", lambda *args: corrupt(original(*args)))
    assert speed.main(ARGUMENTS) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert what in err


def test_sort_ratios_and_their_targets():
    times = {"floor": 0.5, "mean": 1, "max": 10, "slicing product": 4, "FSPool": 7, "PSWE": 11}
    times |= {"FSPool, padded": 70, "FSPool, set by set": 21, "PSWE, padded": 22}
    times |= {"Learned quantiles": 8, "mean, sum and max": 25, "FSPool, bfloat16": 3.5}
    seconds = {(name, 1): np.array([time]) for name, time in times.items()}
    threaded = {"FSPool": 4, "PSWE": 8, "slicing product": 4, "Learned quantiles": 4}
    seconds |= {(name, 2): np.array([time]) for name, time in threaded.items()}
    figures = {f.row: f for f in sort_ratios("clouds", Measurement(seconds, times))}
    missed = {row: f.value for row, f in figures.items() if f.missed}
    assert missed == {
        "FSPool / max": 0.7,
        "FSPool / mean": 7,
        "Learned quantiles / mean": 8,
        "PSWE / slicing product": 2.75,
        "PSWE, one thread / two": 1.375,
    }
    assert figures["Learned quantiles / mean, sum and max"][2:4] == (0.32, 0.4)
    assert figures["FSPool, bfloat16 / float32"].value == 0.5
    assert figures["FSPool / floor"].value == 14
    assert figures["Fastest plain torch / FSPool"].value == 3


def run_suite(suite, *arguments):
    return speed.main([*arguments, "--suite", suite, "--rounds", "1"])


@pytest.fixture
def _equal_times(monkeypatch):
    pytest.importorskip("fswlib", reason="it comes with the [dev] extra")
    monkeypatch.setattr(rivals, "_time_once", lambda step: 1)


@pytest.mark.usefixtures("_equal_times")
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_every_form_of_fswlib_agrees_and_the_plot_is_left_alone(tmp_path):
    assert run_suite("rivals", "clouds", "neighbours", "--out", str(tmp_path)) in (0, 1)
    (page,) = tmp_path.iterdir()
    forms = "uniform", "padded", "set by set", "size by size", "sparse graph"
    for row in *(f"fswlib, {form}" for form in forms), "AttentionalAggregation / gated attention":
        assert f"| {row} |" in page.read_text("utf-8")
    assert page.name == "rivals-speed.md"


@pytest.mark.usefixtures("_equal_times")
def test_forms_that_are_left_out_are_named(monkeypatch, capsys):
    seconds = iter([1, 1.2, 3])
    monkeypatch.setattr(rivals, "_time_once", lambda step: next(seconds))
    monkeypatch.setattr(fsw_baselines, "MAX_SPARSE_VALUES", 10)
    assert run_suite("rivals", "threads") in (0, 1)
    report = capsys.readouterr().out
    for text in "sparse graph (not tried", "set by set (3.0 times", "| fswlib, padded |":
        assert text in report
    assert "| fswlib, set by set |" not in report
    monkeypatch.setattr(fsw_baselines, "MAX_CALLS", 1)
    forms, left_out = fsw_baselines.forms_for(WORKLOADS["threads"].draw(np.random.default_rng(0)))
    assert (list(forms), len(left_out)) == (["size by size", "padded"], 2)


@pytest.mark.usefixtures("_equal_times")
def test_a_form_that_disagrees_stops_the_run(monkeypatch, capsys):
    original = fsw_baselines.by_size
    monkeypatch.setattr(fsw_baselines, "by_size", lambda *args: 1.001 * original(*args))
    assert run_suite("rivals", "threads") == 2
    assert "'fswlib, size by size' and ours differ" in capsys.readouterr().err


def test_without_fswlib_the_rest_is_timed(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fswlib", None)
    assert run_suite("rivals", "threads") in (0, 1)
    out, err = capsys.readouterr()
    assert err.count("[dev]") == 1
    assert "| Learned quantiles / FSPool |" in out
    assert "Quickest fswlib" not in out


def test_every_pool_is_timed_on_ten_times_the_sets(capsys):
    assert run_suite("growth", "threads", "clouds") in (0, 1)
    pools = [name for name in pyg_setpool.__all__ if name.endswith("Aggregation")]
    report = capsys.readouterr().out
    assert report.count(", time |") == report.count(", memory |") == len(pools)
    assert "clouds" not in report


def test_each_kind_of_values_reaches_the_pool(capsys):
    assert run_suite("values", "threads") in (0, 1)
    assert capsys.readouterr().out.count("/ normal |") == 21
    batch = WORKLOADS["threads"].draw(np.random.default_rng(0))
    timed = value_contenders(WORKLOADS["threads"])
    outputs = [make_step(timed[name], batch)()[0] for name in timed if name.startswith("FSPool")]
    assert len(torch.stack(outputs).unique(dim=0)) == 8


def test_autocast_is_timed_in_bfloat16():
    workload = WORKLOADS["threads"]
    known = bfloat16_contenders(sort_contenders(workload), products=True)
    batch = workload.draw(np.random.default_rng(0))
    for name in "FSPool", "slicing product":
        assert make_step(known[f"{name}, bfloat16"], batch)()[0].dtype == torch.bfloat16


def test_weights_are_timed_only_if_they_count_as_copies(monkeypatch, capsys):
    assert run_suite("weights", "threads") in (0, 1)
    report = capsys.readouterr().out
    assert report.count("fixed weights / none") == report.count("learned weights / none") == 9
    original = FSWAggregation.forward
    monkeypatch.setattr(FSWAggregation, "forward", lambda *a, weight=None, **k: original(*a, **k))
    assert run_suite("weights", "threads") == 2
    assert "FSW on copies" in capsys.readouterr().err


@pytest.mark.parametrize(("weights", "gradients"), [("fixed", 1), ("learned", 2)])
def test_a_step_passes_weights(weights, gradients):
    def pool(x, index, num_sets, *, weight):
        return x * weight[:, None]

    contender = Contender(torch.nn.Identity(), pool, per_element=True, weights=weights)
    batch = WORKLOADS["threads"].draw(np.random.default_rng(0))
    assert len(make_step(contender, batch)()) == 1 + gradients


def test_targets_of_the_rivals_and_of_weights():
    times = {"FSPool": 2, "Learned quantiles": 3, "Gated attention": 4, "AttentionalAggregation": 3}
    times |= {"FSW": 2, "fswlib, padded": 9, "fswlib, set by set": 5}
    times |= {"FSW, fixed weights": 6, "FSW, learned weights": 8}
    found = Measurement({(name, 1): np.array([time]) for name, time in times.items()}, {})
    figures = [*rivals.rival_ratios("clouds", found), *weight_ratios("clouds", found)]
    assert [f.value for f in figures if f.missed] == [1.5, 2.5, 0.75, 3]


def test_ratios_on_a_gpu():
    times = {"mean": 1, "FSPool": 4, "FSPool, torch backend": 16, "FSPool, padded": 1}
    times |= {"PMA": 2, "PMA, torch backend": 1, "PMA, padded": 3}
    seconds = {(name, 1): np.array([time]) for name, time in times.items()}
    found = {f.row: f.value for f in gpu_ratios("clouds", Measurement(seconds, {}))}
    expected = {"FSPool / mean": 4, "Reference / FSPool": 4, "PyG's padded / PMA": 1.5}
    assert expected.items() <= found.items()


@pytest.mark.parametrize(("suite", "pool"), [("sort", "PSWE"), ("attention", "UMBC")])
def test_off_the_cpu_the_reference_is_a_baseline(suite, pool):
    workload = dataclasses.replace(WORKLOADS["threads"], device="cpu:0")  # is treated as a GPU
    figures = speed.SUITES[suite]("threads", workload, [1], 1)[1]
    assert f"Reference / {pool}" in [figure.row for figure in figures]


def test_on_a_gpu_triton_is_requested(monkeypatch):
    asked = []

    def suite(*args):
        asked.append(requested_backend())
        return None, []

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(speed.SUITES, "sort", suite)
    assert speed.main(["slide", "--suite", "sort", "--device", "cuda"]) == 0
    assert asked == ["triton"]


def test_latency_is_relative_to_mean_pooling():
    seconds = {"mean": np.array([2.0]), "FSPool": np.array([7.0]), "PMA": np.array([15.0])}
    assert [f[:3] for f in latency_ratios(seconds) if f.missed] == [("FSPool", "Over mean", 3.5)]


@pytest.mark.skipif(not MEASURABLE, reason="peak memory is read from Linux and glibc")
def test_peak_memory_sees_a_buffer_that_was_freed_again():
    def peaks():
        torch.ones(5_000_000).sum()
        return [peak_megabytes(lambda: torch.ones(5_000_000).sum()) for _ in range(3)]

    gc.freeze()  # each reading collects garbage, which would take most of the time
    with ThreadPoolExecutor(1) as thread:  # it allocates from another of glibc's arenas
        assert peaks() + thread.submit(peaks).result() == pytest.approx([20] * 6, abs=3)


@pytest.mark.gpu
@pytest.mark.parametrize("suite", speed.SUITES)
def test_on_cuda(suite, monkeypatch, capsys):
    sizes = np.array([3, 9, 30])  # fswlib's sparse form fails on the fixture's 12 rows
    monkeypatch.setitem(WORKLOADS, "threads", Workload(lambda _: sizes, 5, 1, channels=8))
    assert speed.main(["threads", "--suite", suite, "--rounds", "1", "--device", "cuda"]) == 0
    assert f"on {torch.cuda.get_device_name()}, with torch" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize("suite", speed.SUITES)
def test_the_gpus_suites_in_the_emulator(suite, launches, monkeypatch, capsys):
    gpu = SimpleNamespace(is_available=lambda: True)
    monkeypatch.setattr(speed, "torch", SimpleNamespace(**vars(torch) | {"cuda": gpu}))
    monkeypatch.setattr(speed, "replace", lambda w, device: dataclasses.replace(w, device="cpu:0"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "the emulator")
    test_on_cuda(suite, monkeypatch, capsys)
    assert launches


def test_cuda_is_refused_where_there_is_none(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        speed.main([*ARGUMENTS, "--device", "cuda"])
    assert "no CUDA device" in capsys.readouterr().err
