"""What all kinds of data share: the schedule, nested pools, and who gets a dataset."""

import json

import numpy as np
import pytest
import torch
from torch_geometric.nn import aggr

from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import expand, parse
from tests.data.media import TETRAHEDRON, grey, write
from tests.data.samples import paths, write_tu


class Slope:
    """A constant gradient, so that each of Adam's steps is as long as its rate."""

    def __init__(self, slope):
        self.slope = slope

    def model(self):
        return torch.nn.ParameterList([torch.ones(())])

    def losses(self, model, rng):
        yield self.slope * model[0]

    def evaluate(self, model):
        return {"test": {"rmse": model[0].item()}}

    def calibration(self):
        return None


def positions(slope, epochs, **settings):
    settings = Settings(lr=0.1, epochs=epochs, **{"schedule": "constant"} | settings)
    trainer = Trainer(Slope(slope), "rmse", settings, (0,))
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer.curves["test"]["rmse"]


def test_the_rate_halves_and_weights_decay():
    assert positions(1, 5, lr_step=2) == pytest.approx([0.9, 0.8, 0.75, 0.7, 0.675])
    assert positions(0, 1) + positions(0, 1, weight_decay=0.5) == pytest.approx([1, 0.9])


def test_the_cosine_schedule_is_torchs():
    optimizer = torch.optim.SGD([torch.ones(1)], 0.1)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5), []
    for _ in range(5):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert positions(1, 5, schedule="cosine") == pytest.approx(1 - np.cumsum(rates))


def test_two_kinds_are_named_and_the_flag_chooses(run, tmp_path):
    files = {f"{n % 2}/{n}.off": TETRAHEDRON.replace("-3", f"-{n + 1}") for n in range(8)}
    data = write(tmp_path / "both", files | {f"{n % 2}/{n}.png": grey(n) for n in range(8)})
    options = {"dataset": data, "root": tmp_path, "epochs": 1, "folds": 2}
    with pytest.raises(ValueError, match=r"8 clouds or 8 images.*`kind` clouds or `kind` images"):
        run(**options)
    backbone = "patches(size=4,norm=layer,dropout=0.1)"
    assert run(**options, kind="images", image_size=8, backbone=backbone)[0]["num_images"] == 8
    write(data, {f"{n % 2}/{n}.mtl": "" for n in range(8)})  # now they are textures
    assert run(**options, points=8, backbone="gcn(k=2,norm=batch)")[0]["num_clouds"] == 8


def test_a_test_part_without_labels_is_refused(run, tmp_path):
    arrays = {"points": np.ones((6, 2, 3)), "is_train": np.arange(6) < 4}
    np.savez(tmp_path / "a.npz", labels=[0, 1, 0, 1, -1, -1], **arrays)
    with pytest.raises(ValueError, match="classes '-1', which no training example has"):
        run(dataset=tmp_path / "a.npz")


@pytest.mark.parametrize(("suffix", "name"), [("gexf", "GEXF"), ("fbx", "FBX"), ("dcm", "DICOM")])
def test_a_format_that_is_not_read_is_named(run, tmp_path, suffix, name):
    files = {f"{n % 2}/{n}.{suffix}": "" for n in range(4)} | {"labels.csv": "file,label\n0,a"}
    with pytest.raises(ValueError, match=f"in the {name} format, which is not read"):
        run(dataset=write(tmp_path / "set", files))


def test_regression_folds_are_called_random(bench, tmp_path):
    write_tu(tmp_path / "REAL", "REAL", paths(np.linspace(0.1, 0.9, 12)))
    result = bench("--dataset", "REAL", "--json")
    assert ("stratified" in result.stderr, result.stderr.count("3 random")) == (False, 2)
    assert json.loads(result.stdout)[0]["split"] == "stratified"


def test_a_list_of_datasets_in_a_config_starts_from_its_folder(tmp_path):
    write(tmp_path, {"a/x": "", "b/x": "", "c,d/x": "", "grid.toml": 'dataset = "a, b,MUTAG"'})
    found = [source.dataset for source in parse_options(tmp_path / "grid.toml", {}).sources]
    assert found == [str(tmp_path / "a"), str(tmp_path / "b"), "MUTAG"]
    write(tmp_path, {"grid.toml": 'dataset = "c,d"'})
    assert parse_options(tmp_path / "grid.toml", {}).sources[0].dataset == str(tmp_path / "c,d")


def test_any_pool_can_read_umbcs_slots():
    specs = expand("umbc(encoder=max|set_transformer(num_seed_points=2|3), dropout=0.5)")
    assert str(specs[2]) == "umbc(dropout=0.5,encoder=set_transformer(seed_points=3))"
    assert [parse(str(spec)) for spec in specs] == specs
    pool, width = make_pool(str(specs[2]), 8, 5)
    assert isinstance(pool.slot_encoder, aggr.SetTransformerAggregation)
    assert (width, pool.slot_dropout) == (24, 0.5)
    pool, _ = make_pool(
        "umbc(encoder=pswe(ref_points=mean_size),slots=3,parallel=2,hidden_channels=4)", 8, 5
    )
    assert pool.slot_encoder.reference.shape == (4, 6)
    with pytest.raises(ValueError, match="Unknown pool 'transformer'"):
        make_pool("umbc(encoder=transformer)", 8, 5)


def test_deep_sets():
    pool, x = make_pool("deepsets(reduce=max)", 4, 5)[0], torch.randn(5, 4)
    expected = [pool.readout(pool.element(part).amax(0)) for part in x.split([2, 3])]
    torch.testing.assert_close(pool(x, torch.tensor([0, 0, 1, 1, 1])), torch.stack(expected))


def test_stray_files_leave_graphs_graphs(run, folder):
    (folder / "weights.h5").touch()
    (folder / "logo.png").touch()
    assert run(epochs=1)[0]["num_graphs"] == 30


def test_missing_images_are_not_looked_for_among_graphs(run, tmp_path, collection):
    with pytest.raises(ValueError, match=r"resnet18 is for .*images.* check `dataset` and `root`"):
        run(dataset="UCMerced_LandUse", root=tmp_path, backbone="resnet18(weights=frozen)")
    assert collection.requests == []
