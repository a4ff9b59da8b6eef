"""Nothing that gives the label away may cross from training to test, under the defaults."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from pyg_setpool.bench import compare
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.folds import Folds
from pyg_setpool.data.source import Source
from tests.data.helpers import load
from tests.data.media import TETRAHEDRON, encode, write, write_bag
from tests.data.samples import paths, write_tu

N = 24
PATIENTS = [f"p{n // 3}" for n in range(N)]
LABELS = [("ill", "well")[n // 3 % 2] for n in range(N)]


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def folds(dataset, count=3, validate=True, **options):
    data = load(dataset, **options)
    return Folds(data, Source(dataset, **options), count, validate, False)


def divided(splits, groups):
    """Counts the groups that have examples in two parts of some fold."""
    groups = np.asarray(groups)
    return sum(sum(len(set(groups[ids])) for ids in split) - len(set(groups)) for split in splits)


def save(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(encode(np.uint8(noise(seed, 4, 4) * 30 + 128)))
    elif path.suffix == ".gml":
        graph = nx.path_graph(3)
        nx.set_node_attributes(graph, dict(enumerate(noise(seed, 3).tolist())), "mass")
        nx.write_gml(graph, path)
    elif path.suffix == ".off":
        path.write_text(TETRAHEDRON.replace("-3", f"-{seed + 1}"))
    elif path.suffix in (".csv", ".xyz"):
        np.savetxt(path, noise(seed, 4, 3), delimiter=",")
    else:
        write_bag(path, noise(seed, 4, 3))


def files(folder, suffix="npy", seeds=range(N), **columns):
    for n, seed in enumerate(seeds):
        save(folder / f"s{n:02}.{suffix}", seed)
    names = [f"s{n:02}" for n in range(N)]
    table = pd.DataFrame({"file": names, "diagnosis": LABELS, **columns})
    table.to_csv(folder / "slides.csv", index=False)
    return folder


def instances(folder, **columns):
    table = pd.DataFrame({"bag": range(N), "label": LABELS, **columns}).loc[np.arange(N).repeat(3)]
    table.assign(u=noise(0, 3 * N), v=noise(1, 3 * N)).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


def molecules(folder, **columns):
    pytest.importorskip("rdkit")
    table = pd.DataFrame({"smiles": ["C" * (n + 1) for n in range(N)], "y": LABELS, **columns})
    table.to_csv(folder / "m.csv", index=False)
    return folder / "m.csv"


def objects(folder, **columns):
    rows = pd.DataFrame(columns).to_dict("records")
    return [Data(torch.tensor(noise(n, 2, 1)), y=n // 3 % 2, **rows[n]) for n in range(N)]


def arrays(folder, **columns):
    np.savez(folder / "a.npz", points=noise(0, N, 4, 3), labels=LABELS, **columns)
    return folder / "a.npz"


def class_folders(folder, **columns):
    for n in range(N):  # the classes in order, so that the examples keep theirs
        save(folder / "ab"[2 * n // N] / f"s{n:02}.png", n)
    table = pd.DataFrame({"image": [f"s{n:02}.png" for n in range(N)], **columns})
    table.to_csv(folder / "metadata.csv", index=False)
    return folder


def graph_files(folder, **columns):
    return files(folder, "gml", **columns)


KINDS = [files, instances, molecules, objects, arrays, class_folders, graph_files]


@pytest.mark.parametrize("make", KINDS)
def test_patients_stay_in_one_fold(tmp_path, make):
    dataset, printed = make(tmp_path, patient_id=PATIENTS), []
    assert divided(folds(dataset, notify=printed.append).splits(0), PATIENTS) == 0
    assert any("'patient_id'" in line and "--groups none" in line for line in printed)
    assert divided(folds(dataset, groups="none").splits(0), PATIENTS) > 0


@pytest.mark.parametrize(
    "name",
    ["Patient", "PatientID", "Patient #", "case_id", "Case No.", "subject", "donor_id", "group",
     "bcr_patient_barcode", "case_submitter_id", "USUBJID", "participant_id"],
)  # fmt: skip
def test_names_of_patients(tmp_path, name):
    spelled = [
        text.upper() if n % 3 == 0 and name != "group" else text for n, text in enumerate(PATIENTS)
    ]
    assert load(files(tmp_path, **{name: spelled})).groups.tolist() == [n // 3 for n in range(N)]


@pytest.mark.parametrize("name", ["patient_age", "donor_sex", "Number of H-Bond Donors", "site"])
def test_other_columns_group_nothing(tmp_path, name):
    assert load(files(tmp_path, **{name: PATIENTS}), target=("diagnosis",)).groups is None


def test_two_columns_of_patients_must_agree(tmp_path):
    files(tmp_path, patient=PATIENTS, case_id=[n // 3 + 100 for n in range(N)])
    assert load(tmp_path).groups.max() == 7
    files(tmp_path, patient=PATIENTS, case_id=[n // 2 for n in range(N)])
    with pytest.raises(DataError, match=r"'patient' and 'case_id'.*--groups"):
        load(tmp_path)
    assert load(tmp_path, groups="case_id").groups.max() == 11


def test_an_unknown_patient_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"line 2: 's00' has no patient.*--groups none"):
        load(files(tmp_path, patient=["", *PATIENTS[1:]]))


@pytest.mark.parametrize("path", ["", "slides.csv"])
def test_a_table_of_patients_beside_one_of_slides(tmp_path, path):
    files(tmp_path)
    names = [f"s{n:02}.svs" for n in range(N)]
    pd.DataFrame({"PATIENT": PATIENTS, "FILENAME": names}).to_csv(
        tmp_path / "slides.csv", index=False
    )
    clinical = pd.DataFrame(
        {"Patient ID": [*PATIENTS, "p99"], "label": [*LABELS, "ill"], "age": 50}
    )
    clinical.drop_duplicates()[::-1].to_excel(tmp_path / "clinical.xlsx", index=False)
    bags = load(tmp_path / path)
    assert [bags.classes[y] for y in bags.y] == LABELS
    assert bags.groups.tolist() == [n // 3 for n in range(N)]


def test_patients_in_a_second_table_of_slides(tmp_path):
    pd.DataFrame({"slide": [f"s{n:02}" for n in range(N)], "case_id": PATIENTS}).to_csv(
        files(tmp_path) / "cases.csv", index=False
    )
    bags = load(tmp_path)
    assert (bags.classes, bags.groups.max()) == (("ill", "well"), 7)


SPLIT = ["train"] * 15 + ["val"] * 3 + ["test"] * 6


@pytest.mark.parametrize("make", KINDS)
def test_a_column_gives_the_split_or_the_folds(tmp_path, make):
    (split,) = folds(make(tmp_path, split=SPLIT)).splits(0)
    assert [ids.tolist() for ids in split] == [[*range(15)], [15, 16, 17], [*range(18, N)]]
    splits = folds(make(tmp_path, fold=[n % 4 + 1 for n in range(N)])).splits(0)
    assert [split.test.tolist() for split in splits] == [[*range(n, N, 4)] for n in range(4)]
    assert all(len(split.validation) == 2 and len(split.train) == 16 for split in splits)


@pytest.mark.parametrize(
    "columns",
    [
        {"Split": [{"train": "Training", "val": "VALID", "test": "Testing"}[s] for s in SPLIT]},
        {"subset": [{"train": "tr", "val": "dev", "test": "holdout"}[s] for s in SPLIT]},
        {"set": SPLIT},
        {"fold": SPLIT},
        {"usage": SPLIT, "fold": [n % 3 for n in range(N)]},
        {"is_train": [s == "train" for s in SPLIT], "is_val": [int(s == "val") for s in SPLIT]},
    ],
)
def test_spellings_of_a_split(tmp_path, columns):
    for dataset in files(tmp_path / "set", **columns), instances(tmp_path, **columns):
        assert list(map(len, load(dataset).split)) == [15, 3, 6]
        assert load(dataset, splits=tmp_path / "none").split is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": [*SPLIT[:-1], "tset"]}, "line 25: 'tset' in 'split' is not train, val or test"),
        ({"split": [*SPLIT[:-1], ""]}, "line 25: 'split' is empty"),
        ({"split": [n % 3 for n in range(N)]}, "could be folds, or stand for train and test"),
        ({"fold": [n % 3 - 1 for n in range(N)]}, "-1 in 'fold' could mark a test set"),
        ({"split_a": SPLIT, "split_b": SPLIT[::-1]}, "several columns.*--splits"),
        ({"split": [*SPLIT[1:], "test"], "patient": PATIENTS}, "divides 1 of its groups"),
    ],
)
def test_unclear_or_leaking_splits_are_refused(tmp_path, columns, message):
    with pytest.raises(DataError, match=message):
        folds(files(tmp_path, **columns))


def test_a_split_of_whole_patients_is_kept_and_validated_by_patient(tmp_path):
    files(tmp_path, split=["train"] * 18 + ["test"] * 6, patient=PATIENTS)
    for options in {}, {"groups": "patient"}:
        (split,) = folds(tmp_path, **options).splits(0)
        assert (split.test.tolist(), divided([split], PATIENTS)) == ([*range(18, N)], 0)


@pytest.mark.parametrize("survival", [np.arange(N) * 1.5, [np.nan, *range(1, N)], np.arange(N) > 5])
def test_a_column_that_is_constant_in_every_bag_is_no_feature(tmp_path, survival):
    path, printed = instances(tmp_path, survival=survival, unused=0), []
    assert load(path, notify=printed.append).schema.features.columns == ["unused", "u", "v"]
    assert any("left out 'survival'" in line for line in printed)
    if not np.isnan(survival[0]):
        assert load(path, attributes=("survival", "u")).width == 2


def test_the_same_holds_for_one_table_per_bag(tmp_path):
    for n in range(N):
        table = pd.DataFrame({"u": noise(n, 3), "survival": n, "donor": PATIENTS[n]})
        write(tmp_path, {f"{LABELS[n]}/s{n}.csv": table.to_csv()})
    bags = load(tmp_path)
    assert (bags.width, bags.groups.tolist()) == (1, [n // 3 for n in range(N)])
    np.testing.assert_allclose(next(bags.bags[5].blocks(9))[:, 0], noise(5, 3), rtol=1e-6)


@pytest.mark.parametrize("suffix", ["npy", "csv", "gml", "png", "off", "xyz"])
def test_copies_under_other_names_stay_in_one_fold(tmp_path, suffix):
    copies = [n // 3 for n in range(N)]
    dataset = files(tmp_path / "set", suffix, copies)
    found = folds(dataset, root=tmp_path)
    assert divided(found.splits(0), copies) == 0
    assert sorted(np.concatenate([split.test for split in found.splits(0)])) == [*range(N)]
    assert found.notes[0].startswith("16 example(s) are exact duplicates")


def test_copies_in_another_order_or_format(tmp_path):
    write_bag(files(tmp_path / "bags") / "s07.npy", noise(0, 4, 3)[::-1])
    assert load(tmp_path / "bags").contents[:9].tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 7]
    pixels = np.uint8(noise(0, 4, 4) * 30 + 128)
    write(
        tmp_path,
        {
            "i/a/1.png": encode(pixels),
            "i/a/2.png": encode(~pixels),
            "i/b/1.bmp": encode(pixels, "BMP"),
        },
    )
    assert load(tmp_path / "i").contents.tolist() == [0, 1, 0]


def test_one_molecule_in_two_spellings_is_a_copy_and_a_stereoisomer_is_not(tmp_path):
    pytest.importorskip("rdkit")
    texts = "CCO", "C[C@H](N)O", "OCC", "C[C@@H](N)O", "[H]OC([H])([H])C", "[CH3:1]CO"
    write(tmp_path, {"m.csv": "smiles,y\n" + "".join(f"{text},0.5\n" for text in texts)})
    assert load(tmp_path / "m.csv").contents.tolist() == [0, 1, 0, 2, 0, 0]


def test_a_copy_joins_two_patients(tmp_path):
    seeds = [*range(N - 1), 0]
    splits = folds(files(tmp_path, seeds=seeds, patient=PATIENTS)).splits(0)
    assert divided(splits, PATIENTS) == divided(splits, seeds) == 0


def test_published_folds_stay_as_they_are(tmp_path):
    copies = [n % 8 for n in range(N)]
    found = folds(files(tmp_path, seeds=copies, split=SPLIT))
    assert found.splits(0)[0].test.tolist() == [*range(18, N)]
    assert "6 test example(s) have a copy in training" in found.notes[0]
    files(tmp_path, seeds=copies)
    assert folds(tmp_path, validate=False).method == "stratified"
    assert folds(tmp_path, group_duplicates=False).method == "stratified"


def test_isomorphic_tu_graphs_are_no_copies_unless_their_measurements_are_equal(tmp_path):
    pairs = {
        "A": "1,2\n3,4\n5,6\n",
        "graph_indicator": "1\n1\n2\n2\n3\n3\n",
        "graph_labels": "0\n1\n0",
    }
    assert load(write_tu(tmp_path, base=pairs, node_labels="1\n" * 6)).contents.tolist() == [
        0,
        1,
        2,
    ]
    write_tu(tmp_path, base=pairs, node_attributes="0.5\n1\n0.7\n1\n0.5\n1\n")
    assert load(tmp_path).contents.tolist() == [0, 1, 0]
    assert folds(write_tu(tmp_path / "other", base=paths([0, 1] * 6))).method == "stratified"


def test_random_labels_of_patients_score_about_a_half(tmp_path):
    rng = np.random.default_rng(0)  # 40 patients, each with 4 slides of 2 instances
    x = rng.normal(size=(40, 24)).repeat(8, axis=0) + 0.01 * rng.normal(size=(320, 24))
    rows = np.arange(320)
    table = pd.DataFrame(x).add_prefix("f")
    table = table.assign(slide_id=rows // 2, case_id=rows // 8, label=rows // 8 % 2)
    table.to_csv(tmp_path / "slides.csv", index=False)
    options = {"dataset": tmp_path / "slides.csv", "pool": "mean"}
    options |= {"folds": 4, "epochs": 12, "layers": 1, "lr": 0.02, "quiet": True}
    assert compare(**options)[0]["mean"] < 0.72
    assert compare(**options, groups="none")[0]["mean"] > 0.9
