"""The example of large bags runs for two steps, on generated bags and on a user's."""

import re
import runpy

import numpy as np
import pytest

from tests.helpers import ROOT


@pytest.fixture
def main():
    return runpy.run_path(ROOT / "examples" / "large_bags.py")["main"]


def test_generated_bags(main, capsys):
    main(["--steps", "2", "--elements", "500"])
    out = capsys.readouterr().out
    assert "The data is generated" in out
    assert len(re.findall(r"24 test bags: \d+% whole, \d+% subsampled", out)) == 2


def test_bags_from_a_folder(main, tmp_path, capsys):
    with pytest.raises(SystemExit, match="train/CLASS"):
        main([str(tmp_path)])
    for split in "train", "test":
        for size, name in (3, "benign"), (20_000, "tumour"), (50, "other"):
            (tmp_path / split / name).mkdir(parents=True)
            np.save(tmp_path / split / name / "slide.npy", np.full((size, 5), 1 / size))
    main([str(tmp_path), "--steps", "2"])
    out = capsys.readouterr().out
    assert "generated" not in out
    assert "2 steps on whole bags. 3 test bags" in out
