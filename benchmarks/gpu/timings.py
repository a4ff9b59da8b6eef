"""The workloads of docs/reference/speed.md, held against the targets for a GPU."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import cloud_times
from benchmarks.contenders import attention_contenders, sort_contenders
from benchmarks.gpu.rig import Rig
from benchmarks.gpu.runner import MISSED, PASSED, WRONG, Outcome
from benchmarks.measure import DisagreementError, compare_results, measure, time_call
from benchmarks.report import format_figure
from benchmarks.targets import GPU_CLOUD_INFERENCE, SORTERS, Figure, gpu_ratios
from benchmarks.workloads import WORKLOADS, Workload
from pyg_setpool import use_backend


def held_to_targets(rig: Rig, figures: list[Figure], details: dict[str, Any]) -> Outcome:
    if not rig.real:
        figures = [Figure(*figure[:3]) for figure in figures]
    shown = [
        {"row": f.row, "column": f.column, "value": f.value, "text": format_figure(f)}
        for f in figures
    ]
    note = "; ".join(f"{figure['row']} {figure['text']}" for figure in shown)
    missed = any(figure.missed for figure in figures)
    return Outcome(MISSED if missed else PASSED, note, {"table": shown} | details)


def _workload(rig: Rig, name: str) -> Workload:
    workload = replace(WORKLOADS[name], device=rig.device)
    if rig.real:
        return workload
    return replace(
        workload,
        draw_sizes=lambda rng: WORKLOADS[name].draw_sizes(rng)[:3].clip(max=6),
        mean_size=4,
        rounds=1,
        channels=8,
    )


def workload_times(rig: Rig, pool: str, name: str) -> Outcome:
    torch.manual_seed(0)
    workload = _workload(rig, name)
    if pool in SORTERS:
        known, check_in = sort_contenders(workload), torch.float32
    else:  # in float32, rounding flips a few ReLUs
        known, check_in = attention_contenders(workload, reference=True), torch.float64
    rivals = ["mean"] if pool in SORTERS else [f"{pool}, padded"]
    names = pool, f"{pool}, torch backend", *rivals
    contenders = {key: replace(known[key], slow=False) for key in names}
    try:
        with use_backend(rig.kernel):
            found = measure(workload, contenders, [1], workload.rounds, check_in, workload.rounds)
    except DisagreementError as error:
        return Outcome(WRONG, str(error))
    details = {"milliseconds": _quartiles(found.on(1)), "megabytes": found.megabytes}
    return held_to_targets(rig, list(gpu_ratios(name, found)), details)


@torch.no_grad()
def cloud_inference(rig: Rig) -> Outcome:
    """The MLP of ``cloud_times``, with as many slices as channels."""
    torch.manual_seed(0)
    clouds, points, width, rounds = (32, 1024, 256, 31) if rig.real else (2, 5, 8, 1)
    pools = cloud_times.make_pools(width, points, [width])
    pswe = pools[f"PSWE, L = {width}"]
    pswe.theta.normal_()
    pswe.reference.normal_()  # out of order, as after training
    models = {
        name: cloud_times.Classifier("MLP", pool, width).to(rig.device).eval()
        for name, pool in {"mean": pools["mean"], "PSWE": pswe}.items()
    }
    draw = partial(torch.randn, clouds, points, 3, device=rig.device)
    seconds, rng, batch = {name: [] for name in models}, np.random.default_rng(0), draw()
    with use_backend("torch"):
        expected = models["PSWE"](batch)
    with use_backend(rig.kernel):
        try:
            compare_results("the reference", [expected], [models["PSWE"](batch)])
        except DisagreementError as error:
            return Outcome(WRONG, str(error))
        models["mean"](batch)
        for _ in range(rounds):
            batch = draw()
            for name in rng.permutation(list(models)).tolist():
                seconds[name].append(time_call(partial(models[name], batch)))
    ratio = float(np.median(np.divide(seconds["PSWE"], seconds["mean"])))
    figure = Figure("MLP inference, PSWE / mean", "clouds", ratio, GPU_CLOUD_INFERENCE)
    return held_to_targets(rig, [figure], {"milliseconds": _quartiles(seconds)})


def _quartiles(seconds: dict[str, Any]) -> dict[str, list[float]]:
    return {
        name: (1e3 * np.percentile(times, [25, 50, 75])).round(4).tolist()
        for name, times in seconds.items()
    }
