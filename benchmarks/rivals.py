"""Learned quantiles, FSW and gated attention, each beside its closest alternative."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn.aggr import AttentionalAggregation

from benchmarks import fsw_baselines
from benchmarks.contenders import QUANTILES, Contender, as_contender, trained_quantiles
from benchmarks.measure import Measurement, make_step, time_call
from benchmarks.targets import FSWLIB_OVER_FSW, QUANTILES_OVER_FSPOOL, Figure, median_ratio
from benchmarks.workloads import Workload
from pyg_setpool import FSPoolAggregation, FSWAggregation, GatedAttentionAggregation

GATED, PYG = "Gated attention", "AttentionalAggregation"
MARGIN = 1.25  # an input form of fswlib is timed if it is within this factor of the fastest
FSWLIB_TOLERANCE = 1e-7  # in float64, its own rounding reaches 6e-9 on 100,000 elements


class Gate(torch.nn.Module):
    """The scores of our gated attention, from its own layers."""

    def __init__(self, pool: GatedAttentionAggregation) -> None:
        super().__init__()
        self.lin, self.gate, self.score = pool.lin, pool.gate, pool.score

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.lin(x).tanh() * self.gate(x).sigmoid())


def rival_contenders(
    workload: Workload, with_fswlib: bool
) -> tuple[dict[str, Contender], list[str]]:
    """Returns the contenders, and the input forms of fswlib that are left out."""
    channels = workload.channels
    gated, fsw = GatedAttentionAggregation(channels), FSWAggregation(channels)
    contenders = {
        "FSPool": as_contender(FSPoolAggregation(channels)),
        QUANTILES: as_contender(trained_quantiles(channels)),
        GATED: as_contender(gated),
        PYG: Contender(gated, as_contender(AttentionalAggregation(Gate(gated))).pool, GATED),
        "FSW": as_contender(fsw),
    }
    forms, left_out = _fastest_forms(workload, fsw) if with_fswlib else ({}, [])
    return contenders | {f"fswlib, {name}": form for name, form in forms.items()}, left_out


def _fastest_forms(
    workload: Workload, pool: FSWAggregation
) -> tuple[dict[str, Contender], list[str]]:
    batch, module = workload.draw(np.random.default_rng(0)), fsw_baselines.as_fswlib_module(pool)
    forms, left_out = fsw_baselines.forms_for(batch)
    pool.to(batch.x)
    baseline = partial(Contender, pool, agrees_with="FSW", slow=True, tolerance=FSWLIB_TOLERANCE)
    contenders = {
        name: baseline(partial(fsw_baselines.call, form, module, pool))
        for name, form in forms.items()
    }
    torch.set_num_threads(1)
    seconds_by_form = {
        name: _time_once(make_step(form, batch)) for name, form in contenders.items()
    }
    for name, seconds in seconds_by_form.items():
        if (factor := seconds / min(seconds_by_form.values())) > MARGIN:
            del contenders[name]
            left_out.append(f"{name} ({factor:.1f} times as slow as the fastest, in a first pass)")
    return contenders, left_out


def _time_once(step: Callable[[], object]) -> float:
    """Returns the time of a pass. A short one is repeated, since it is sensitive to noise."""
    seconds = [time_call(step)]
    while len(seconds) < 3 and sum(seconds) < 1:
        seconds.append(time_call(step))
    return min(seconds)


def rival_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one = measurement.on(1)
    ratios = one[QUANTILES] / one["FSPool"]
    yield median_ratio(f"{QUANTILES} / FSPool", workload, ratios, at_most=QUANTILES_OVER_FSPOOL)
    if forms := [times for name, times in one.items() if name.startswith("fswlib")]:
        fastest = min(forms, key=np.median)
        ratios = fastest / one["FSW"][: len(fastest)]
        yield median_ratio("Quickest fswlib / FSW", workload, ratios, at_least=FSWLIB_OVER_FSW)
    yield median_ratio(f"{PYG} / gated attention", workload, one[PYG] / one[GATED], at_least=1)
