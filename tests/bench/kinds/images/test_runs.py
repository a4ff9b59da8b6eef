import subprocess
import sys

import pytest

from pyg_setpool.bench import compare, report
from pyg_setpool.bench.kinds.images import backbones
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.data.datasets.images import Images
from tests.bench.helpers import read_csv, stored_folds, timeless
from tests.bench.kinds.images.conftest import stripes
from tests.data.media import grey, write, zipped
from tests.data.samples import paths, write_tu
from tests.helpers import ROOT

FROZEN = {"backbone": "resnet18(weights=frozen)", "image_size": 64}
CONFIGS = sorted(ROOT.glob("benchmarks/configs/images-*.toml"))


def listed(folder, swap=False):
    """As Places has it: 16 images to train on, and 8 to test."""
    files = {f"data_256/x/{name}": content for name, content in stripes().items()}
    lines = [f"/x/{name} {(i + (swap and i >= 16)) % 2}\n" for i, name in enumerate(stripes())]
    lists = {"extra_train.txt": "".join(lines[:16]), "extra_test.txt": "".join(lines[16:])}
    return write(folder, files | lists | {"categories.txt": "/x/across 0\n/x/down 1\n"})


def test_patches_learn(run, tmp_path):
    rows = run(pool="mean,pswe", epochs=12, batch_size=4, out=tmp_path / "out")
    assert [row["mean"] > 0.9 for row in rows] == [True, True]
    assert (rows[0]["settings"]["augment"], rows[0]["split"]) == ("flip,cutout", "stratified")
    assert len(report(tmp_path / "out", plots=False)) == 2


def test_a_zip_a_name_and_an_untidy_folder_give_one_result(run, folder, tmp_path):
    expected = timeless(run())
    strays = {"Thumbs.db": "", "down/._01.png": "", "logo.png": grey(0), "about.json": "{}"}
    write(folder, strays | {"metadata.csv": "file,label"})
    for dataset in folder, zipped(folder), "STRIPES":
        assert timeless(run(dataset=dataset)) == expected


def test_graphs_with_pictures_stay_graphs(run, tmp_path):
    graphs = write(write_tu(tmp_path / "PATHS", "PATHS", paths([0, 1] * 6)), stripes())
    assert run(dataset=graphs, backbone="gcn", image_size=None)[0]["num_graphs"] == 12


def test_list_files_keep_their_split_and_test_labels_steer_nothing(run, tmp_path):
    tables = []
    for swap in False, True:
        out = tmp_path / f"out-{swap}"
        (row,) = run(dataset=listed(tmp_path / f"{swap}", swap), epochs=4, out=out, save=True)
        assert (row["split"], len(row["scores"])) == ("own", 1)
        tables.append(read_csv(*out.glob("*/*/*.csv")))
    tested = [line["image"] for line in tables[0] if line["part"] == "test"]
    assert tested == [f"data_256/x/{name}" for name in list(stripes())[16:]]
    labels = [[line.pop("label") for line in table] for table in tables]
    assert (labels[0] == labels[1], tables[0] == tables[1]) == (False, True)


@pytest.mark.parametrize(
    "options",
    [{}, FROZEN, {"backbone": "resnet18(weights=pretrained)", "image_size": 64}],
    ids=["patches", "frozen", "pretrained"],
)
def test_resuming_is_exact(run, tmp_path, monkeypatch, request, options):
    if options:
        request.getfixturevalue("hub")
    options = options | {"augment": "crop,flip,vflip,cutout", "pool": "pswe"}
    run(**options, out=tmp_path / "whole")
    run_epoch = Trainer.run_epoch

    def stop(self):
        if self.epoch:
            raise KeyboardInterrupt
        run_epoch(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", stop)
        with pytest.raises(KeyboardInterrupt):
            run(**options, out=tmp_path / "broken")
    assert list(tmp_path.glob("broken/folds/*/*.checkpoint.pt"))
    backbones.pretrained.cache_clear()
    run(**options, out=tmp_path / "broken")
    assert stored_folds(tmp_path / "broken") == stored_folds(tmp_path / "whole") != {}


def test_results_do_not_depend_on_jobs(run, hub, folder):
    options = {"dataset": zipped(folder), "image_size": 64}
    options["backbone"] = "patches,resnet18(weights=frozen)"
    assert timeless(run(**options, jobs=2)) == timeless(run(**options))


def test_frozen_features_are_reused_until_the_weights_change(run, hub, tmp_path, monkeypatch):
    (first,) = run(**FROZEN)
    with monkeypatch.context() as patch:
        patch.delattr(Images, "pixels")
        assert timeless(run(**FROZEN)) == timeless([first])
    hub["seed"] += 1
    backbones.pretrained.cache_clear()
    assert run(**FROZEN)[0]["name"] != first["name"]
    assert len(list(tmp_path.glob("cache/*.npy"))) == 2


def test_two_spellings_are_one_row(run):
    rows = [
        run(backbone=backbone, augment=augment, image_size=32, epochs=1)
        for backbone, augment in [(None, None), ("patches(size=16)", "Cutout, flip")]
    ]
    assert timeless(rows[0]) == timeless(rows[1])


def test_a_users_own_backbone(run):
    (row,) = run(backbone="torch.nn:Conv2d(kernel_size=4,stride=4)")
    assert (row["parameters"], row["problems"]) == ((3 * 4 * 4 + 1) * 8 + (8 + 1) * 2, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "gcn"}, "Choose from patches, resnet18"),
        ({"backbone": "patches(weights=frozen)"}, "no option 'weights'. It takes .*size"),
        ({"backbone": "patches(size=0)"}, "size must be a positive integer"),
        ({"backbone": "resnet18(weights=true)"}, "Choose from scratch, pretrained, frozen"),
        ({"backbone": "torch.nn:Flatten"}, "Cannot build"),
        ({"image_size": 18}, "`image_size` to a multiple of 4"),
        ({"image_size": 4}, "Raise `image_size`"),
        ({"augment": "umbc"}, "Choose from none, crop, flip"),
        ({"augment": "none,flip"}, "takes none, or a list"),
        ({"task": "regression"}, "'across' is text"),
        ({"points": 8}, "`points` is for"),
        ({"folds": 25}, "`folds` 24 or fewer"),
    ],
)
def test_mistakes_are_told_before_training(run, epochs, options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
    assert not epochs


@pytest.mark.parametrize("options", [{}, FROZEN])
def test_a_corrupt_image_is_named_before_training(run, folder, hub, epochs, options):
    write(folder, {"down/23.png": grey(0)[:45]})
    with pytest.raises(ValueError, match=r"Cannot read .*down/23\.png"):
        run(**options)
    assert not epochs


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_the_committed_configs_train(hub, config, tmp_path):
    small = {"image_size": 64, "hidden": 8, "epochs": 1, "seed": 0, "threads": 1, "quiet": True}
    rows = compare(config, dataset=listed(tmp_path / "few"), root=tmp_path, device="cpu", **small)
    assert {"mean", "pswe"} <= {row["pool"].partition("(")[0] for row in rows}
    assert not any(row["problems"] for row in rows)


BASE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["PIL", "timm", "torchvision", "trimesh", "h5py"]))
from typer.testing import CliRunner
from pyg_setpool_cli.commands import app

for flags in "PHOTOS", "PHOTOS --backbone resnet18(weights=frozen)", "PATHS":
    common = "bench --pool mean --hidden 4 --epochs 1 --folds 2 --threads 1 --dataset"
    result = CliRunner().invoke(app, f"{common} {flags}".split(), catch_exceptions=False)
    print(result.exit_code, result.output.splitlines()[-1] if result.exit_code else "ran")
"""


@pytest.mark.integration
def test_without_the_extra_images_take_one_line_and_graphs_run(tmp_path):
    write(tmp_path / "PHOTOS", {f"{i % 2}/{i}.png": "never read" for i in range(8)})
    write_tu(tmp_path / "PATHS", "PATHS", paths([0, 1] * 6))
    done = subprocess.run([sys.executable, "-c", BASE_INSTALL], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().splitlines() == [
        '1 Error: Reading images needs PIL: pip install "pyg-setpool[vision]"',
        '1 Error: The backbone resnet18 needs timm: pip install "pyg-setpool[vision]"',
        "0 ran",
    ], done.stderr.decode()
