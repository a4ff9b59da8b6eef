"""Columns and tables whose role is easy to mistake."""

import numpy as np
import pandas as pd
import pytest

from pyg_setpool.bench import compare, predict
from pyg_setpool.data.errors import DataError
from tests.data.helpers import find, load
from tests.data.media import write
from tests.data.test_leaks import LABELS, PATIENTS, N, class_folders, files, instances, noise, save

GROUPS = [n // 3 for n in range(N)]
NAMES = [f"s{n:02}" for n in range(N)]


def test_numbered_patients_are_not_taken_for_numbered_slides(tmp_path):
    for n in range(N):
        save(tmp_path / f"{n}.npy", n)
    pd.DataFrame({"slide_id": range(N), "patient_id": GROUPS}).to_csv(
        tmp_path / "slides.csv", index=False
    )
    clinical = pd.DataFrame({"patient_id": range(30), "label": np.arange(30) // 3 % 2})
    clinical.to_csv(tmp_path / "clinical.csv", index=False)
    assert load(tmp_path).y.tolist() == [patient // 3 % 2 for patient in GROUPS]


@pytest.mark.parametrize(
    "columns",
    [
        {"diagnosis": [f"d{n % 16}" for n in range(N)], "sex": ["f", "m"] * 12},
        {"diagnosis": ["ill", "well"] * 5 + [""] * 14, "weight": noise(0, N)},
        {"diagnosis": noise(0, N), "target_organism": ["rat", "man"] * 12},
    ],
)
def test_a_label_does_not_win_by_mistake(tmp_path, columns):
    with pytest.raises(DataError, match="could be any of 'diagnosis'"):
        load(files(tmp_path, **columns))


def test_a_protein_id_is_no_target_and_a_number_per_bag_may_be(tmp_path):
    assert load(files(tmp_path / "set", target_chembl_id=PATIENTS)).classes == ("ill", "well")
    path = instances(tmp_path, response=[0, 1] * 12)
    path.write_text(path.read_text().replace("label", "sex"))
    with pytest.raises(DataError, match="could be any of 'sex', 'response'"):
        load(path)


@pytest.mark.parametrize(
    "name", ["individual", "person", "patient_nbr", "patient_id_anon", "MRN", "lesion_id"]
)
def test_more_names_of_patients(tmp_path, name):
    assert (
        load(files(tmp_path, **{name: PATIENTS}), target=("diagnosis",)).groups.tolist() == GROUPS
    )


@pytest.mark.parametrize(
    "columns",
    [{"group": list("ABC") * 8}, {"case": [0, 1] * 12}, {"patient_zip_code": [1, 2, 3] * 8}],
)
def test_arms_and_flags_are_no_groups(tmp_path, columns):
    assert load(files(tmp_path, **columns), target=("diagnosis",)).groups is None
    assert (
        load(files(tmp_path, patient=PATIENTS, **columns), target=("diagnosis",)).groups.tolist()
        == GROUPS
    )


def test_another_id_that_repeats_is_named(tmp_path):
    printed = []
    load(files(tmp_path, scanner_id=PATIENTS), notify=printed.append)
    assert any("'scanner_id'" in line and "--groups" in line for line in printed)


def test_groups_beside_class_folders_and_on_a_second_sheet(tmp_path):
    assert load(class_folders(tmp_path / "images", group=PATIENTS)).groups.tolist() == GROUPS
    table = pd.read_csv(files(tmp_path / "bags") / "slides.csv")
    (tmp_path / "bags/slides.csv").unlink()
    with pd.ExcelWriter(tmp_path / "bags/slides.xlsx") as workbook:
        table.to_excel(workbook, sheet_name="Labels", index=False)
        table[["file"]].assign(case_id=PATIENTS).to_excel(workbook, sheet_name="Cases", index=False)
    assert load(tmp_path / "bags").groups.tolist() == GROUPS


def test_patients_that_are_known_for_only_some_are_refused(tmp_path):
    pd.DataFrame({"slide": NAMES, "patient": PATIENTS})[:6].to_csv(
        files(tmp_path) / "p.csv", index=False
    )
    with pytest.raises(DataError, match="'s06' has no patient"):
        load(tmp_path)


@pytest.mark.parametrize(
    "columns", [{"CV": noise(0, N)}, {"fold": range(N)}, {"is_valid": [0] + [1] * 23}]
)
def test_measurements_and_quality_flags_are_no_splits(tmp_path, columns):
    bags = load(files(tmp_path, **columns), target=("diagnosis",))
    assert (bags.split, bags.folds) == (None, [])


def test_another_table_of_two_columns_needs_no_header_to_give_the_split(tmp_path):
    lines = [f"{name},{'train' if n < 18 else 'test'}" for n, name in enumerate(NAMES)]
    images = load(write(class_folders(tmp_path), {"division.csv": "\n".join(lines)}))
    tested = [images.files[n].stem for n in images.split.test]
    assert sorted(tested) == NAMES[18:]


def test_the_folds_of_earlier_results_are_not_used(tmp_path):
    results = pd.DataFrame({"file": NAMES, "fold": [0, 1, 2] * 8}).to_csv(index=False)
    assert load(write(files(tmp_path), {"results/all.csv": results})).folds == []


def test_a_column_that_counts_the_rows_is_no_feature(tmp_path):
    pd.read_csv(path := instances(tmp_path)).assign(cell=range(1, 3 * N + 1)).to_csv(
        path, index=False
    )
    assert load(path).schema.features.columns == ["u", "v"]


def test_folders_of_patients_are_not_taken_for_classes(tmp_path):
    for n, name in enumerate(NAMES):
        save(tmp_path / PATIENTS[n] / f"{name}.png", n)
    pd.DataFrame({"file": NAMES, "diagnosis": LABELS, "patient": PATIENTS}).to_csv(
        tmp_path / "t.csv", index=False
    )
    with pytest.raises(DataError, match=r"judging by t\.csv"):
        load(tmp_path)
    assert load(tmp_path / "t.csv").classes == ("ill", "well")


def test_slides_and_annotations_do_not_change_the_kind(tmp_path):
    files(tmp_path / "bags", path=[f"wsi/{name}.png" for name in NAMES])
    write(tmp_path / "bags", {f"wsi/{name}.png": "" for name in NAMES})
    assert find(tmp_path / "bags/slides.csv").kind == "bags"
    write(class_folders(tmp_path / "images"), {f"marks/{name}.csv": "u,v\n1,2" for name in NAMES})
    assert find(tmp_path / "images").kind == "images"


def test_a_class_without_rows_is_not_left_out(tmp_path):
    for n, name in enumerate(NAMES[:6]):
        save(tmp_path / "abc"[n // 2] / f"{name}.npy", n)
    write(tmp_path, {"labels.csv": "s00,a\ns01,a\ns02,b\ns03,b\n"})
    with pytest.raises(DataError, match="none names 's04'"):
        load(tmp_path)


def test_tables_in_the_folders_of_splits_and_quantities_in_train_csv(tmp_path):
    for n in range(4):
        save(tmp_path / "a" / ("train", "test")[n // 2] / f"{n}.png", n)
        save(tmp_path / "b/train" / f"{n}.png", n)
    tables = {
        "a/train/metadata.csv": "file_name,label\n0.png,x\n1.png,y",
        "a/test/metadata.csv": "file_name,label\n2.png,x\n3.png,y",
    }
    write(
        tmp_path, tables | {"b/train.csv": "Id,mass\n" + "".join(f"{n},{n}.5\n" for n in range(4))}
    )
    assert load(tmp_path / "a").split.test.tolist() == [2, 3]
    assert load(tmp_path / "b").y.tolist() == [[0.5], [1.5], [2.5], [3.5]]


def test_new_data_is_one_bag_only_if_the_training_tables_were(tmp_path):
    options = {"pool": "mean", "hidden": 4, "epochs": 1, "folds": 2, "save": True, "quiet": True}
    write(tmp_path, {"new.csv": "sample_id,u,v\na,1,2\nb,3,4\n"})
    compare(dataset=instances(tmp_path), out=tmp_path / "one", **options)
    with pytest.raises(DataError, match="no column is called"):
        predict(tmp_path / "one", tmp_path / "new.csv", quiet=True)
    compare(dataset=files(tmp_path / "set", "csv"), out=tmp_path / "many", **options)
    lines = predict(tmp_path / "many", tmp_path / "set", quiet=True)
    assert predict(tmp_path / "many", tmp_path / "set/s03.csv", quiet=True) == [
        pytest.approx(lines[3], abs=1e-6)
    ]
    # pandas writes a frame without names under the header 0, 1, 2, which is not an instance.
    for name in NAMES:
        frame = pd.read_csv(path := tmp_path / f"set/{name}.csv")
        pd.DataFrame(frame.to_numpy()).to_csv(path, index=False)
    lines = predict(tmp_path / "many", tmp_path / "set", quiet=True)
    assert predict(tmp_path / "many", tmp_path / "set/s03.csv", quiet=True) == [
        pytest.approx(lines[3], abs=1e-6)
    ]
