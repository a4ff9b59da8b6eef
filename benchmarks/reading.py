"""Time and peak memory of a run on a zip whose edge file repeats one line, at growing sizes.

Prints Markdown. The exit status is 1 if memory exceeds ten times the text, or if time grows by
over twice as much as the text.
"""

import argparse
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.memory import peak_megabytes
from benchmarks.report import markdown
from pyg_setpool.bench import compare

LINE = b"1, 2\n"


def measure(folder: Path, lines: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with zipfile.ZipFile(path := folder / "EDGES.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("EDGES_A.txt", LINE * lines)
        archive.writestr("EDGES_graph_indicator.txt", "".join(f"{n // 2}\n" for n in range(2, 18)))
        archive.writestr("EDGES_graph_labels.txt", "0\n1\n" * 4)
    options = {"pool": "mean", "hidden": 4, "epochs": 1, "folds": 2, "threads": 1, "device": "cpu"}
    seconds = []

    def run() -> None:
        start = time.perf_counter()
        compare(dataset=path, quiet=True, **options)
        seconds.append(time.perf_counter() - start)

    megabytes = peak_megabytes(run)
    return seconds[0], megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[1_200_000, 12_000_000])
    sizes = parser.parse_args().lines
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 1)  # loads the modules
        results = [(n, n * len(LINE) / 1e6, *measure(Path(folder), n)) for n in sizes]
    lines = [
        [f"{n:,}", f"{text:.0f}", f"{seconds:.1f}", f"{peak:.0f}", f"{peak / text:.1f}"]
        for n, text, seconds, peak in results
    ]
    print(markdown(["Lines", "Text (MB)", "Time (s)", "Memory (MB)", "Memory / text"], lines, 0))
    (_, small, quick, _), (_, text, seconds, peak) = results[0], results[-1]
    sys.exit(peak > 10 * text or seconds / quick > 2 * text / small)


if __name__ == "__main__":
    main()
