import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import write, write_bag, zipped
from tests.data.samples import UNTIDY, real_data

X = {"p1.a": [[0.5, 7], [-1.5, 7], [2, 7]], "p1.b": [[3, 7]], "p2": [[4.5, 7], [5, 7]]}
Y = {"p1.a": "ill", "p1.b": "well", "p2": "ill"}
LABELS = "case_id, slide_id, label\np2, p2, ill\np1, p1.a, ill\np1, p1.b, well\n"


def table(heading, form):
    rows = [(bag, n, x) for bag in X for n, x in enumerate(X[bag])]
    return heading + "".join(form.format(*x, bag=bag, y=Y[bag], n=n) + "\n" for bag, n, x in rows)


TABLE = table("bag, label, u, v\n", "{bag}, {y}, {0}, {1}")
TABLES = {k: f(TABLE) for k, f in UNTIDY.items() if k not in ("spaces", "decimal commas")} | {
    "title": "Study 4, second try\n\n" + TABLE,
    "case": TABLE.replace("bag, label", "Bag_ID, Label"),
    "no heading": table("", "{y},{bag},{0},{1}"),
    "no heading, bag first": table("", "{bag},{y},{0},{1}"),
    "other columns": table(
        ",slide_id,case_id,instance_id,x,y,u,v,note,label,instance_label\n",
        "{n},{bag},7,{n},{n},3,{0},{1},fine,{y},1",
    ),
}


def assert_bags(bags):
    assert bags.names == tuple(X)
    assert [bags.classes[y] for y in bags.y] == list(Y.values())
    assert [np.concatenate(list(bag.blocks(2))).tolist() for bag in bags.bags] == list(X.values())


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
def test_a_table_however_it_is_saved(tmp_path, content):
    assert_bags(load(write(tmp_path, {"t.csv": content}) / "t.csv"))


@pytest.mark.parametrize(
    ("name", "footer"),
    [
        ("title", "Total,,13.5,42"),
        ("title", "\n,,,\nGrand Total:,6,13.5,42\nAVERAGE,ill,2.25,7\n\n"),
        ("title", ",Sum,13.5,"),
        ("no heading", "Mean,,2.25,7"),
        ("no heading, bag first", "total,3,13.5,42"),
        ("other columns", "Total,p1p1p2,42,4,4,18,13.5,42,finefine,illwell,6"),
    ],
)
def test_totals_under_a_table_are_left_out(tmp_path, name, footer):
    path, said = write(tmp_path, {"t.csv": TABLES[name]}) / "t.csv", []
    clean = load(path)
    write(tmp_path, {"t.csv": TABLES[name] + footer})
    bags = load(path, notify=said.append)
    assert_bags(bags)
    assert bags.digest() == clean.digest()
    assert sum("totals or means" in line and "t.csv, line" in line for line in said) == 1


def test_totals_under_one_table_per_bag_are_left_out(tmp_path):
    arrays = X | {f"{name}2": x for name, x in X.items()}
    for n, (name, x) in enumerate(arrays.items()):
        rows = [*(("cell", *row) for row in x), ("Mean", *np.mean(x, axis=0).round(2))]
        text = "kind,u,v\n" + "".join("{},{},{}\n".format(*row) for row in rows)
        write(tmp_path, {f"{'ab'[n % 2]}/{name}.csv": text})
    bags = load(tmp_path)
    assert [bag.read(0, 9).tolist() for bag in bags.bags] == [arrays[name] for name in bags.names]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("total, ill, 1, 2\ntotal, ill, 3, 4", ("total",)),
        ("mean, ill, 1, 2\nmedian, ill, 3, 4", ("mean", "median")),
        ("summer, average, 13.5, 42", ("summer",)),
    ],
)
def test_a_bag_may_have_the_name_of_a_total(tmp_path, rows, names):
    assert load(write(tmp_path, {"t.csv": TABLE + rows}) / "t.csv").names == (*X, *names)


def test_a_tables_other_columns_are_groups_coordinates_or_chosen(tmp_path):
    path = write(tmp_path, {"t.csv": TABLES["other columns"]}) / "t.csv"
    bags = load(path)
    assert bags.groups.tolist() == [0] * 3
    assert bags.bags[2].coords().tolist() == [[0, 3], [1, 3]]
    assert load(path, attributes=("x", "U")).schema.features.columns == ["x", "u"]


def test_the_tables_of_a_split_are_matched_by_their_headings(tmp_path):
    files = {
        "train.csv": "bag,label,u,v\n1,a,1,2\n1,a,3,4\n",
        "test.csv": "v,bag,u,label\n6,1,5,b\n",
    }
    bags = load(write(tmp_path, files) / "test.csv")
    assert (bags.split.test.tolist(), next(bags.bags[1].blocks(9)).tolist()) == ([1], [[5, 6]])
    with pytest.raises(DataError, match="other columns"):
        load(write(tmp_path, {"test.csv": "bag,label,u,w\n1,a,1,2"}))


def test_files_in_split_folders(tmp_path):
    for name, x in X.items():
        write_bag(tmp_path / ("test" if name == "p2" else "train") / f"{name}.npy", x)
    assert load(write(tmp_path, {"labels.csv": LABELS})).split.test.tolist() == [2]


def test_decimal_commas_and_scattered_rows(tmp_path):
    bags = load(write(tmp_path, {"t.csv": "bag;y;u\n1;0;0,5\n2;1;3\n1;0;1,5\n"}))
    assert next(bags.bags[0].blocks(9)).tolist() == [[0.5], [1.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE + "p2, well, 1, 1\n", "line 8: 'label' differs"),
        (TABLE + "p2, ill, 1, \n", "line 8: 'v' is not a finite"),
        (TABLE.replace("0.5", "half"), "line 2: 'u' is not a finite"),
        (TABLE + ", ill, 1, 1\n", "line 8: 'bag' is empty"),
        (TABLE + "Total, ill, 1, 2\n", "line 8: 'Total' could be a summary.*Delete"),
        (TABLE + "Mean, ill, 2.25, 7\nSD, ill, 2.5, 0\n", "line 8: 'Mean' could be a summary"),
        ("a,b,c\n1,2,3\n", "no column is called 'smiles' or 'bag'"),
        ("0,0,1.5\n0,0,2\n1,1,3\n", "not clearly a bag and its label"),
        ("1,0.5,0\n1,0.7,0\n2,0.1,1\n", "not clearly a bag and its label"),
        ("bag,u\n1,2\n1,3\n", "the label is missing"),
        ("bag,label,u\n", "only a header"),
        (LABELS, "no columns of features"),
    ],
)
def test_broken_tables(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        load(write(tmp_path, {"t.csv": content}) / "t.csv")


def folder(path, suffix, labels=LABELS, inner=""):
    for name, x in X.items():
        write_bag(path / inner / f"{name}.{suffix}", x)
    return write(path, {"my slides.csv": labels})


@pytest.mark.parametrize("suffix", ["h5", "pt", "npy"])
def test_a_folder_its_zip_and_its_labels(tmp_path, suffix):
    path = folder(tmp_path / "set", suffix, inner="features")
    found = [load(place) for place in (path, zipped(path), path / "my slides.csv")]
    for bags in found:
        assert_bags(bags)
    assert len({bags.digest() for bags in found}) == 1
    write_bag(path / "features" / f"p2.{suffix}", [[4.5, 7], [5, 8]])
    assert load(path).digest() != found[0].digest()


@pytest.mark.parametrize(
    "labels",
    [
        *(UNTIDY[name](LABELS) for name in ("bom", "utf-16", "semicolons", "tabs", "blank lines")),
        "Cohort A, 2024\n,,\n"
        + LABELS.replace("case_id, slide_id, label", "Case_ID,Slide_ID,Label"),
        LABELS.replace(", ill", ".svs, ill").replace("p1.b", "P1.B.h5"),
    ],
)
def test_clams_layout(tmp_path, labels):
    folder(folder(tmp_path, "pt", inner="pt_files"), "h5", labels, "h5_files")
    others = {
        "patches/p2.h5": "",
        "masks/p2.jpg": "",
        "process_list_autogen.csv": "slide_id,a\np2,1",
    }
    said = []
    bags = load(write(tmp_path, others), notify=said.append)
    assert_bags(bags)
    assert bags.groups.tolist() == [0, 0, 1]
    assert bags.bags[2].coords().tolist() == [[0, 0], [256, 512]]
    assert "pt_files/p2.pt" in said[0].partition("Left out")[2]


def test_the_scaling_is_that_of_the_given_bags(tmp_path):
    expected = StandardScaler().fit(X["p1.a"] + X["p2"])
    found = load(folder(tmp_path, "npy")).scaling(np.array([0, 2]))
    np.testing.assert_allclose(found, [expected.mean_, expected.scale_])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"my slides.csv": LABELS + "p3, p3, ill\n"}, "line 5: there is no example called 'p3'"),
        ({"my slides.csv": LABELS + "p2, p2, ill\n"}, "line 5: 'p2' is also at .*line 2"),
        ({"p3.npy": [[1, 2]]}, "none names 'p3'"),
        ({"p2.pt": [[1, 2]]}, r"both p2\.npy and p2\.pt.*--include"),
        ({"other.csv": LABELS}, "could be in any of 'my slides.csv', 'other.csv'"),
        ({"p2.npy": [[1, 2, 3]]}, r"p2\.npy has 3 features, but .*p1\.a\.npy has 2"),
        ({"p2.npy": [[1, 2], [1, np.nan]]}, r"p2\.npy: instance 1 has NaN"),
        ({"p2.npy": [1, 2]}, r"p2\.npy has the shape \[2\]"),
        ({"p2.npy": np.zeros((0, 2))}, r"p2\.npy has no instances"),
        ({"p2.npy": "cut"}, r"Cannot read .*p2\.npy"),
    ],
)
def test_broken_folders(tmp_path, changes, message):
    folder(tmp_path, "npy")
    for name, content in changes.items():
        write(tmp_path, {name: content}) if isinstance(content, str) else write_bag(
            tmp_path / name, content
        )
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_no_object_is_unpickled(tmp_path):
    torch.save(StandardScaler(), folder(tmp_path, "pt") / "p2.pt")
    with pytest.raises(DataError, match=r"p2\.pt.*never unpickled"):
        load(tmp_path)


def test_real_musk_with_and_without_a_heading():
    ours, theirs = (load(real_data(f"bags/{n}.csv.zip")) for n in ("Musk1", "as_published/musk1"))
    assert (len(ours), ours.y.sum(), ours.sizes.sum(), ours.width) == (92, 47, 476, 166)
    assert (ours.content_hash, ours.y.tolist()) == (theirs.content_hash, theirs.y.tolist())
