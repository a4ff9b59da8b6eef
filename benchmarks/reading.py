"""Time and peak memory of reading large datasets, each at a usual size and at ten times that.

Prints Markdown. The exit status is 1 if the larger size misses its target, or if time grows by
over twice as much as the file.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.memory import peak_megabytes
from benchmarks.report import markdown
from pyg_setpool.bench.kinds import KINDS, choose_kind
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.source import Source


class Result(NamedTuple):
    rows: int
    file_megabytes: float
    seconds: float
    megabytes: float


def write_edges(folder: Path, rows: int) -> Path:
    """A TU dataset whose edge file repeats one short line, the most rows for its size."""
    (folder / "EDGES_graph_indicator.txt").write_text("".join(f"{n // 2}\n" for n in range(2, 18)))
    (folder / "EDGES_graph_labels.txt").write_text("0\n1\n" * 4)
    (folder / "EDGES_A.txt").write_text("8, 7\n" * rows)
    return folder


def write_molecules(folder: Path, rows: int) -> Path:
    """Distinct molecules with about 27 heavy atoms, as in drug-like libraries."""
    links = "C", "CC(=O)N", "c1ccc(cc1)", "O", "C1CCN(CC1)", "C(F)(F)", "c1ncc(cn1)", "S(=O)(=O)"
    chains = itertools.islice(itertools.product(links, repeat=6), rows)
    lines = (f"C{''.join(chain)}O,{n % 2}\n" for n, chain in enumerate(chains))
    (folder / "molecules.csv").write_text("smiles,label\n" + "".join(lines))
    return folder / "molecules.csv"


def write_instances(folder: Path, rows: int) -> Path:
    """Bags of 50 instances with 100 features, and five columns of text."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 100)).round(4))
    bags = np.arange(rows) // 50
    texts = {f"note{n}": np.char.add("t", (np.arange(rows) % 7).astype(str)) for n in range(5)}
    table = table.add_prefix("f").assign(bag=bags, label=bags % 2, **texts)
    table.to_csv(folder / "instances.csv", index=False)
    return folder / "instances.csv"


# The writer, the larger number of rows, the target in words, and its test.
WORKLOADS: dict[str, tuple[Callable[[Path, int], Path], int, str, Callable[[Result], bool]]] = {
    "TU edges": (
        write_edges,
        12_000_000,
        "10 times the file",
        lambda r: r.megabytes < 10 * r.file_megabytes,
    ),
    "SMILES": (write_molecules, 100_000, "3 kB per row", lambda r: r.megabytes < 3e-3 * r.rows),
    "Instances": (write_instances, 100_000, "5 s", lambda r: r.seconds < 5),
}


def measure(write: Callable[[Path, int], Path], rows: int) -> Result:
    """Measures all that precedes training: reading, hashing, drawing folds and preparing one."""
    seconds = []

    def read() -> None:
        start = time.perf_counter()
        kind, source = choose_kind(Source(path, notify=lambda line: None))
        (problem,) = KINDS[kind].load(source, [Settings("mlp", folds=2)], "cpu")
        problem.facts()
        problem.fold(problem.splits(0)[0], "cpu")
        seconds.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder), rows)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        megabytes = peak_megabytes(read)
    return Result(rows, size / 1e6, seconds[0], megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    lines, missed = [], False
    for name in parser.parse_args().only:
        write, rows, target, meets = WORKLOADS[name]
        measure(write, 400)  # imports the libraries
        small, large = measure(write, rows // 10), measure(write, rows)
        missed |= not meets(large) or large.seconds > 20 * small.seconds
        for one in (small, large):
            figures = (f"{value:.1f}" for value in (*one[1:], 1e3 * one.megabytes / one.rows))
            lines.append([name, f"{one.rows:,}", *figures, target if one is large else ""])
    headings = ["Data", "Rows", "File (MB)", "Time (s)", "Memory (MB)", "kB per row", "Target"]
    print(markdown(headings, lines))
    sys.exit(missed)


if __name__ == "__main__":
    main()
