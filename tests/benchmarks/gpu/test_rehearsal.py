"""The GPU check on the CPU, with Numba as the kernel. No test depends on a time."""

import gc
import itertools
import json
import os
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.gpu import behaviour, timings
from benchmarks.gpu.batches import LAYOUTS, Layout
from benchmarks.gpu.plan import make_plan
from benchmarks.gpu.rig import Rehearsal
from benchmarks.targets import Figure
from pyg_setpool import FSPoolAggregation, FSWAggregation, GatedAttentionAggregation
from pyg_setpool.ops.backend import requested_backend, use_backend
from tests.helpers import run_python


def read(path):
    head, *checks, tail = map(json.loads, path.read_text().splitlines())
    return head, {f"{check['stage']}: {check['check']}": check for check in checks}, tail


@pytest.fixture
def rehearse(tmp_path, set_threads):
    def rehearse(only, *flags):
        flags = "--in-process", "--only", only, "--out", str(tmp_path / "out.jsonl"), *flags
        status = gpu_check.main(["--rehearse", "numba", "--budget", "9999", *flags])
        _, checks, tail = read(tmp_path / "out.jsonl")
        assert tail["exit status"] == status
        return status, checks

    gc.freeze()  # each reading of the peak memory collects garbage, which would be most of the time
    yield rehearse
    gc.unfreeze()


@pytest.fixture
def plant(monkeypatch):
    """Lets `spoil(out, x)` change FSPool's result, except on the reference."""

    def plant(spoil, honest=FSPoolAggregation.forward):
        def forward(self, x, *args, **kwargs):
            out = honest(self, x, *args, **kwargs)
            return out if requested_backend() == "torch" else spoil(out, x)

        monkeypatch.setattr(FSPoolAggregation, "forward", forward)

    return plant


def test_every_stage_passes_and_claims_nothing(rehearse, tmp_path, capsys):
    status, checks = rehearse(
        "^(?!torch.compile: P|values: (PSWE b|UMBC s|weighted|gated u).*(16|TF32)"
        "|(repeats|CUDA graph|no synchronisation): weighted (PSWE|SSE|UMBC|FSW))"
    )
    assert {
        name: check["note"] for name, check in checks.items() if check["status"] != "passed"
    } == {}
    assert status == 0
    stages = [stage.name for stage in make_plan(Rehearsal("numba"))]
    assert list(dict.fromkeys(check["stage"] for check in checks.values())) == stages
    assert checks["speed: PMA, clouds"]["milliseconds"].keys() > {"PMA", "PMA, torch backend"}
    head, _, tail = read(tmp_path / "out.jsonl")
    assert (head["rehearsal"], head["versions"]["torch"][:4]) == (True, torch.__version__[:4])
    assert "proves nothing about a GPU" in tail["verdict"]
    assert tail["verdict"] in capsys.readouterr().out


def one_gradient_is_off(out, x):
    return out + 0.01 * (x - x.detach())[-1:].sum()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda out, x: out * 1.001, "1.0e-03 in"),  # as TF32 would
        (lambda out, x: out + 1e-30, "inf in output"),  # in an empty set
        (lambda out, x: out.nan_to_num(), "(NaN)"),
        (lambda out, x: out.double(), "inf in output"),
        (one_gradient_is_off, "in gradient of x"),
    ],
)
def test_a_wrong_result_fails_hides_nothing_and_is_not_timed(rehearse, plant, spoil, words):
    plant(spoil)
    status, checks = rehearse("(FSPool|PSWE), (float32|slide)")
    assert status == 3
    assert [check["status"] for check in checks.values()] == [
        "wrong",
        "passed",
        "withheld",
        "passed",
    ]
    assert words in checks["values: FSPool, float32"]["note"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(torch.Tensor.detach, "in gradient of the weights"), (torch.ones_like, "(tile edges)")],
)
def test_a_kernel_that_mistreats_the_weights_fails(rehearse, monkeypatch, spoil, words):
    def forward(*args, honest=FSWAggregation.forward, weight=None, **kwargs):
        if weight is not None and requested_backend() != "torch":
            weight = spoil(weight)
        return honest(*args, weight=weight, **kwargs)

    monkeypatch.setattr(FSWAggregation, "forward", forward)
    _, checks = rehearse("FSW, float32")
    assert [check["status"] for check in checks.values()] == ["passed", "wrong"]
    assert words in checks["values: weighted FSW, float32"]["note"]


def test_updates_are_captured_and_watched_without_finalize(rehearse, monkeypatch):
    monkeypatch.setattr(GatedAttentionAggregation, "finalize", lambda *_: 1 / 0)
    status, checks = rehearse("(synchronisation|graph): (weighted )?gated update")
    assert (status, len(checks)) == (0, 4)


def test_a_graph_that_keeps_the_captured_weights_fails(rehearse, monkeypatch):
    def capture(self, warm_up, call):
        warm_up()
        step = call.func
        sets = replace(step.sets, weight=step.sets.weight.clone())
        return lambda: replace(step, sets=sets)(*call.args)

    monkeypatch.setattr(Rehearsal, "capture", capture)
    assert rehearse("graph: weighted gated$")[0] == 3


def test_a_timing_checks_its_own_results(rehearse, plant):
    plant(lambda out, x: out * 1.01)
    status, checks = rehearse("speed: FSPool, slide")
    assert status == 3
    assert "milliseconds" not in checks["speed: FSPool, slide"]


def test_a_last_bit_that_moves_fails_only_the_repeats(rehearse, plant):
    calls = itertools.count()
    plant(lambda out, x: out * (1 + 2e-7 * (next(calls) % 3)))
    _, checks = rehearse("FSPool, float32|repeats: FSPool")
    assert [check["status"] for check in checks.values()] == ["passed", "wrong"]


def test_a_graph_that_keeps_the_captured_sizes_fails(rehearse, monkeypatch):
    def capture(self, warm_up, call):
        warm_up()
        step = call.func
        sets = replace(step.sets, ptr=None if step.sets.ptr is None else step.sets.ptr.clone())
        return lambda: replace(step, sets=sets)(*call.args)

    monkeypatch.setattr(Rehearsal, "capture", capture)
    status, checks = rehearse("graph: FSPool$")
    assert status == 3
    assert "sizes reversed" in checks["CUDA graph: FSPool"]["note"]
    assert "same sizes" not in checks["CUDA graph: FSPool"]["note"]


def test_a_fallback_of_auto_fails_with_or_without_a_warning(rehearse, plant, monkeypatch):
    honest = FSPoolAggregation.forward

    def forward(*args, **kwargs):
        with use_backend(requested_backend().replace("auto", "torch")):
            return honest(*args, **kwargs)

    monkeypatch.setattr(FSPoolAggregation, "forward", forward)
    assert "bits do not show" in rehearse("call: FSPool")[1]["first call: FSPool"]["note"]
    plant(lambda out, x: warnings.warn("pyg_setpool is slow", stacklevel=1) or out)
    assert "warned" in rehearse("call: FSPool")[1]["first call: FSPool"]["note"]


def test_a_compilation_for_a_new_size_misses_its_target(plant, monkeypatch):
    def compile_for(out, x):
        if cache := os.environ.get("TRITON_CACHE_DIR"):
            Path(cache, f"{'one' if len(x) == 1 else 'any'}.cubin").touch()
        return out

    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    monkeypatch.setitem(LAYOUTS, "tile edges", Layout([70], []))
    monkeypatch.setattr(behaviour, "_NEW_SIZES", [[1], [16]])
    rig = Rehearsal("numba", real=True)
    with pytest.raises(RuntimeError, match="Nothing was compiled"):
        behaviour.first_call(rig, "FSPool")
    plant(compile_for)
    outcome = behaviour.first_call(rig, "FSPool")
    assert (outcome.status, outcome.figures["compiled later"]) == ("missed", ["one"])


def test_the_exit_status_tells_a_missed_target_from_an_error_and_a_lack_of_time(
    rehearse, monkeypatch
):
    rig = Rehearsal("numba", real=True)
    missed = timings.held_to_targets(rig, [Figure("ratio", "clouds", 2, at_most=1.5)], {})
    monkeypatch.setattr(timings, "cloud_inference", lambda rig: missed)
    assert rehearse("inference")[0] == 1
    assert rehearse("inference", "--budget", "1e-30")[0] == 4
    monkeypatch.setattr(timings, "cloud_inference", lambda rig: 1 / 0)
    assert rehearse("inference")[0] == 3


def test_each_result_is_written_before_the_next_check_starts(rehearse, tmp_path, monkeypatch):
    def interrupt(rig):
        assert "PSWE, slide" in (tmp_path / "out.jsonl").read_text()
        raise KeyboardInterrupt

    monkeypatch.setattr(timings, "cloud_inference", interrupt)
    with pytest.raises(KeyboardInterrupt):
        rehearse("PSWE, (slide|MLP)")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "no CUDA device"),
        (["--rehearse", "triton"], "set TRITON_INTERPRET=1"),
        (["--rehearse", "numba", "--only", "("], "regular expression"),
        (["--rehearse", "numba", "--only", "nothing"], "no check matches"),
        (["--rehearse", "numba", "--budget", "0"], "--budget must be above 0"),
        (["--rehearse", "numba", "--out", "."], "cannot write"),
    ],
)
def test_a_run_that_cannot_start_says_why(monkeypatch, capsys, flags, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(SystemExit, match="2"):
        gpu_check.main(flags)
    assert words in capsys.readouterr().err


@pytest.mark.slow
def test_the_triton_kernels_pass_in_the_interpreter(tmp_path):
    """Some checks of every stage, in worker processes. All would take many minutes."""
    pytest.importorskip("triton", "3.6", reason="Triton comes with torch's CUDA build for Linux")
    flags = "--rehearse", "triton", "--budget", "9999", "--out", tmp_path / "out.jsonl"
    pools = "FSPool|PSWE embed|sort_sets|PMA|SSE update|weighted FSW|weighted gated"
    only = f": ({pools})(, (float32|bfloat16|proteins))?$"
    run_python("-m", "benchmarks.gpu_check", *flags, "--only", only, TRITON_INTERPRET="1")
    head, checks, tail = read(tmp_path / "out.jsonl")
    assert (head["backend"], tail["counts"]) == ("triton", {"passed": len(checks)})
