import numpy as np
import pytest
import torch

from pyg_setpool.bench import compare, report
from pyg_setpool.bench.kinds.clouds.model import CloudNetwork
from pyg_setpool.bench.kinds.clouds.robustness import Corruptions
from pyg_setpool.bench.kinds.clouds.shapes import unpack
from pyg_setpool.bench.models.tasks import Classification
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.augment.clouds import fixed_sample
from pyg_setpool.data.datasets.clouds import Clouds
from tests.bench.helpers import SMALL, read_csv, read_markdown, stored_folds, timeless
from tests.data.media import TETRAHEDRON, write, zipped
from tests.helpers import ROOT

UMBC = "umbc(encoder=deepsets,slots=4,dropout=0.5)"


def only_fold(out):
    (record,) = stored_folds(out).values()
    return record


def test_it_learns_on_a_predefined_split_over_seeds(run, tmp_path):
    (row,) = run(pool="pswe", seed="0,1", epochs=12, protocol="paper", out=tmp_path / "out")
    assert (row["split"], row["backbone"], len(row["scores"])) == ("own", "mlp", 2)
    assert row["mean"] > 0.8
    first, second = stored_folds(tmp_path / "out").values()
    assert first["sizes"] == second["sizes"] == {"train": 24, "validation": 0, "test": 12}
    assert first["curves"] != second["curves"]


def test_seeds_of_a_predefined_split_share_one_test_set(run):
    _, row = run(pool="mean,max", seed="0,1", epochs=1)
    assert (row["difference"]["corrected"], row["difference"]["pairs"]) == (False, 2)


def test_without_a_split_there_are_folds(run, arrays):
    del arrays["is_train"]
    (row,) = run(epochs=1)
    assert (row["split"], len(row["scores"])) == ("stratified", 3)


def test_meshes_and_hdf5(run, arrays, tmp_path):
    names = [f"{c}/{split}/{c}{i}.off" for c in "ab" for split in ("train", "test") for i in "12"]
    others = {"dataset_info.json": "{}", "metadata.csv": "file,label\n"}
    meshes = zipped(write(tmp_path / "meshes", dict.fromkeys(names, TETRAHEDRON) | others))
    (row,) = run(dataset=meshes, epochs=1, points=None)
    assert (row["num_clouds"], row["settings"]["points"], row["split"]) == (8, 1024, "own")
    h5py = pytest.importorskip("h5py")
    (tmp_path / "h5").mkdir()
    for split, mask in {"train": arrays["is_train"], "test": ~arrays["is_train"]}.items():
        with h5py.File(tmp_path / "h5" / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = arrays["points"][mask], arrays["labels"][mask, None]
    (hdf5,), (npz,) = (run(dataset=name, augment="none", epochs=1) for name in ("h5", "rods"))
    assert (hdf5["scores"], hdf5["nll"]) == (npz["scores"], npz["nll"])


def test_test_clouds_do_not_influence_training(run, arrays, tmp_path):
    (first,) = run(pool="pswe", epochs=2, out=tmp_path / "a")
    arrays["labels"][24:] = (arrays["labels"][24:] + 1) % 3
    arrays["points"][24:] *= 3
    (second,) = run(pool="pswe", epochs=2, out=tmp_path / "b")
    a, b = only_fold(tmp_path / "a"), only_fold(tmp_path / "b")
    assert a["curves"].pop("test") != b["curves"].pop("test")
    assert (a["curves"], a["study"]["shapes"]) == (b["curves"], b["study"]["shapes"])
    assert first["chosen_epochs"] == second["chosen_epochs"]


def test_each_augmentation_changes_training(run):
    assert len({run(augment=name, epochs=1)[0]["nll"] for name in ("none", "pswe", "umbc")}) == 3


def test_resuming_is_exact(run, tmp_path, monkeypatch):
    options = {"pool": UMBC, "corruptions": "impulse", "test_points": 8, "lr_step": 1, "epochs": 2}
    run(**options, out=tmp_path / "unbroken")
    run_epoch, trained = Trainer.run_epoch, []

    def stop_once(self):
        trained.append(self.epoch)
        if trained == [0, 1]:
            raise KeyboardInterrupt
        run_epoch(self)

    monkeypatch.setattr(Trainer, "run_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(**options, out=tmp_path / "out")
    run(**options, out=tmp_path / "out")
    assert trained == [0, 1, 1]
    assert only_fold(tmp_path / "out") == only_fold(tmp_path / "unbroken")


@pytest.mark.slow
def test_jobs_change_nothing(run, tmp_path):
    for jobs in (1, 2):
        run(pool=["pswe", UMBC], corruptions="shear", jobs=jobs, out=tmp_path / str(jobs))
    assert stored_folds(tmp_path / "1") == stored_folds(tmp_path / "2") != {}


def test_the_study_agrees_with_the_row_and_the_predictions(run, tmp_path):
    (row,) = run(pool=UMBC, test_points="8,40,41", samples=3, save=True, out=tmp_path / "out")
    study = only_fold(tmp_path / "out")["study"]
    assert [entry["points"] for entry in study["sizes"]] == [8, 16, 40]
    assert len({entry["nll"] for entry in study["sizes"]}) == 3
    grid = {(e["rate"], e["samples"]): e for e in study["dropout"] if e["points"] == 16}
    for entry in study["sizes"][1], grid[0.5, 3]:
        scores = [entry["accuracy"], entry["nll"], entry["ece"]]
        assert scores == pytest.approx([row["mean"], row["nll"], row["ece"]], abs=1e-5)
    assert grid[0, 1]["nll"] == grid[0, 20]["nll"] != grid[0.9, 1]["nll"] != grid[0.9, 20]["nll"]

    (path,) = tmp_path.glob("out/folds/*/*.csv")
    lines = [line for line in read_csv(path) if line["part"] == "test"]
    confidence = [float(line[f"probability_{line['prediction']}"]) for line in lines]
    hits = [int(line["label"] == line["prediction"]) for line in lines]
    for key, weights in {"count": None, "hits": hits, "confidence": confidence}.items():
        expected = np.histogram(confidence, 15, (0, 1), weights=weights)[0]
        np.testing.assert_allclose(study["sizes"][1][key], expected, atol=1e-3)


def test_the_studies_pool_the_calibration_error_over_folds_too(run, arrays, tmp_path):
    del arrays["is_train"]
    (row,) = run(test_points=8, seed="0,1", epochs=1, folds=2, out=tmp_path / "out")
    report(tmp_path / "out", plots=False)
    lines = read_markdown(tmp_path / "out/report").splitlines()
    (line,) = [line for line in lines if line.startswith("| mean | 16 |")]
    assert sum("(majority class) |" in line for line in lines) == 2  # one in each table
    assert line.split(" | ")[-1].startswith(f"{100 * row['ece']:.1f} ± ")


def test_shapes_are_ordered_by_their_distance_to_the_reference(run, arrays, tmp_path):
    (row,) = run(pool="pswe(ref_points=16)", protocol="paper", save=True, out=tmp_path / "out")
    settings = Settings(**row["settings"] | {"backbone": row["model"]["backbone"]})
    model = CloudNetwork(settings, Classification(np.zeros(1), tuple("012")), 16).eval()
    model.load_state_dict(torch.load(next(tmp_path.glob("out/folds/*/*.weights.pt")))["weights"])
    with torch.no_grad():
        x = model.elements(fixed_sample(torch.from_numpy(arrays["points"][:24]), 16))[0]
        slices = (x @ torch.nn.functional.normalize(model.pool.theta).T).view(24, 16, -1)
        gaps = slices.sort(1).values - model.pool.reference.sort().values.T
    distance = gaps.square().mean((1, 2)).sqrt().numpy()

    shapes = only_fold(tmp_path / "out")["study"]["shapes"]
    for end, order in {"nearest": distance.argsort(), "farthest": (-distance).argsort()}.items():
        assert [int(shape["name"]) for shape in shapes[end]] == order[:5].tolist()
    by_class = np.sort(distance.reshape(8, 3).T)
    expected = by_class[(-by_class.var(1)).argsort()][:, [0, 4, 7]]
    found = [[shape["distance"] for shape in ranks] for ranks in shapes["classes"]]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    extent = np.ptp(arrays["points"][distance.argmin()], axis=0)
    shown = np.ptp(unpack(shapes["nearest"][0]["points"]), axis=0)
    np.testing.assert_allclose(shown, 2 * extent / extent.max(), atol=0.01)


def test_modelnet_c(run, arrays, tmp_path):
    x, y, z = np.moveaxis(arrays["points"][24:], 2, 0)
    (folder := tmp_path / "c").mkdir()
    np.save(folder / "label.npy", arrays["labels"][24:, None])
    np.save(folder / "data_none_1.npy", np.stack([x, z, -y], axis=2))  # with y up
    np.save(folder / "data_lidar_2.npy", np.stack([y, x, z], axis=2)[:, :9])
    (row,) = run(corruptions=folder, points=40, epochs=1, out=tmp_path / "out")
    lidar, unchanged = only_fold(tmp_path / "out")["study"]["corruptions"]
    assert unchanged["nll"] == pytest.approx(row["nll"], abs=1e-5) != lidar["nll"]
    assert (lidar["corruption"], lidar["severity"]) == ("lidar", 2)
    moved = run(corruptions=folder.rename(tmp_path / "moved"), points=40, epochs=1)
    assert timeless(moved) == timeless([row])

    (tmp_path / "moved" / "data_lidar_2.npy").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"Cannot read .*data_lidar_2"):
        run(corruptions=tmp_path / "moved")
    del arrays["is_train"]
    with pytest.raises(ValueError, match="may be trained on"):
        run(corruptions=tmp_path / "moved")


def test_a_cut_cloud_keeps_its_share_of_added_points():
    points = np.zeros((500, 360, 3), np.float32)
    clouds = Clouds(name="dots", names=(), schema=None, points=points, y=np.zeros(500))
    tests = Corruptions(names=("background",)).tests(clouds, np.arange(500), 40)
    shares = [points.any(2).float().mean().item() for _, _, points, _ in tests]
    assert shares == pytest.approx([1 / 46, 1 / 41, 1 / 37, 1 / 31, 1 / 21], rel=0.15)


def test_report(run, tmp_path):
    options = {"corruptions": ["shear", "gaussian"], "test_points": 8, "seed": "0,1", "epochs": 1}
    run(pool=["pswe", UMBC], out=tmp_path / "out", **options)
    report(tmp_path / "out", plots=False)
    text = read_markdown(tmp_path / "out/report")
    studies = [r["study"] for name, r in stored_folds(tmp_path / "out").items() if "pswe" in name]
    for start, part, key, value in [
        ("pswe | 8", "sizes", "points", 8),
        ("pswe | 4", "corruptions", "severity", 4),
        ("shear | pswe", "corruptions", "corruption", "shear"),
    ]:
        nll = [np.mean([e["nll"] for e in study[part] if e[key] == value]) for study in studies]
        (line,) = [line for line in text.splitlines() if line.startswith(f"| {start} |")]
        assert f"| {np.mean(nll):.3f} ± {np.std(nll):.3f} |" in line
    assert "| Rate | 1 sample | 2 samples |" in text


@pytest.mark.slow
def test_pictures(run, tmp_path):
    run(pool=["pswe", UMBC], corruptions="shear", epochs=1, out=tmp_path / "out")
    report(tmp_path / "out")
    names = sorted(path.name.split("-")[0] for path in tmp_path.glob("out/report/*.png"))
    studies = ["corruptions", "dropout", *["reliability", "shapes"] * 2]
    assert names == sorted([*studies, "curves", "differences", "grid", "time"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 41}, "Use `points` 40 or fewer"),
        ({"points": 0}, "`points` takes integers from 1"),
        ({"test_points": "8,many"}, "`test_points` takes integers"),
        ({"augment": "flip"}, "Choose from none, pswe, umbc"),
        ({"corruptions": "fog"}, "Give all, a list from uniform"),
        ({"corruptions": "all"}, "too few for cutout"),
        ({"backbone": "mlp(k=3)"}, "It takes layers"),
        ({"backbone": "gcn(k=0)"}, "k must be a positive integer"),
        (
            {"features": "degree"},
            "`features` is for graphs, .* as clouds",
        ),
        ({"dataset": "ModelNet40"}, "detected as graphs.* check `dataset` and `root`"),
    ],
)
def test_mistakes_stop_the_run_before_training(run, epochs, options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
    assert not epochs


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("pswe-small", 4),
        pytest.param("umbc-small", 2, marks=pytest.mark.slow),
        pytest.param("pswe-paper", 18, marks=pytest.mark.slow),
        pytest.param("umbc-paper", 8, marks=pytest.mark.slow),
    ],
)
def test_configs_run(name, count, tmp_path):
    points = np.random.default_rng(0).normal(size=(5, 400, 3))
    np.savez(tmp_path / "a.npz", points=points, labels=[0, 1, 0, 1, 0], is_train=[1, 1, 1, 1, 0])
    smaller = {key: SMALL[key] for key in ("hidden", "device", "threads", "quiet")}
    smaller |= {"dataset": tmp_path / "a.npz", "epochs": 1, "seed": 0, "points": 8}
    rows = compare(ROOT / f"benchmarks/configs/clouds-{name}.toml", **smaller)
    assert [row["problems"] for row in rows] == [[]] * count


def test_a_quantity_can_be_the_target(run, arrays, tmp_path):
    arrays["labels"] = arrays["points"][..., 2].std(axis=1)
    (row,) = run(pool="max", epochs=20, augment="none", out=tmp_path / "out")
    assert (row["task"], row["mean"] < row["baseline"]["mean"] / 2) == ("regression", True)
    assert report(tmp_path / "out", plots=False)[0]["mean"] == row["mean"]
