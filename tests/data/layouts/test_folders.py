"""Each file is named after its class and its part, so that the files are their own oracle."""

import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import find
from tests.data.media import write


def read(folder, stems, lists=(), path="", **options):
    """Returns each file as stem:class, with ! if it is for testing, and what was printed."""
    write(folder, {f"{stem}.png": "" for stem in stems.split()} | dict(lists))
    printed = []
    table = find(folder / path, notify=printed.append, **options).table
    splits = list(table.get("split", [None] * len(table)))
    tested = "test" if "test" in splits else "val"
    found = [
        f"{file.path.stem}:{label}{'!' if split == tested else ''}"
        for file, label, split in zip(table["source"], table["label"], splits, strict=True)
    ]
    return " ".join(sorted(found)), " ".join(printed)


PLAIN, SPLIT = "a:cat b:dog", "a:cat b:dog c:cat! d:dog!"
TRAIN = "train/cat/a train/dog/b"
SPELLINGS = [
    ("seg_train", "seg_test"),
    ("Training Set", "Testing Set"),
    ("TrainImages", "ValImages"),
    ("train2017", "val2017"),
    ("trainset", "holdout"),
    ("train-data", "dev"),
    ("01_train", "02_eval"),
]


@pytest.mark.parametrize(("train", "test"), SPELLINGS)
@pytest.mark.parametrize("form", ["{s}/{c}", "all/{s}/{s}/{c}", "{c}/{s}", "{s}/{c}/images"])
def test_a_split_is_not_a_class(tmp_path, train, test, form):
    places = zip([train] * 2 + [test] * 2, ["cat", "dog"] * 2, "abcd", strict=True)
    stems = [f"{form.format(s=split, c=name)}/{stem}" for split, name, stem in places]
    write(tmp_path, {f"{stem}.png": "" for stem in stems})
    assert read(tmp_path, "")[0] == SPLIT


@pytest.mark.parametrize(
    ("stems", "expected", "said"),
    [
        ("cat_train/a dog_train/b cat_test/c dog_test/d", SPLIT, "2 in test"),
        ("bullet_train/a test_tube/b", "a:bullet_train b:test_tube", "read"),
        ("valid/a invalid/b", "a:valid b:invalid", "read"),
        ("a/train_station/a b/test_tube/b", "a:a b:b", "read"),
        ("cat/a dog/b no_label/x", PLAIN, "Left out no_label"),
        ("A/a a/b", "a:A b:a", "read"),
        (f"{TRAIN} test/Cat/c test/DOG/d", SPLIT, "test/DOG is read as the class 'dog'"),
        (f"{TRAIN} test/cat/c test/dog,/d", SPLIT, "test/dog, is read as the class 'dog'"),
        (f"{TRAIN} test/unknown/x", PLAIN, "Left out test/unknown/x.png"),
        (f"{TRAIN} test/anything/x", PLAIN, "so it has no labels"),
        (f"{TRAIN} test1/x", PLAIN, "Left out test1/x.png"),
        (f"{TRAIN} unlabeled/x", PLAIN, "Left out unlabeled/x.png"),
        (f"{TRAIN} train/unsup/x", PLAIN, "Left out train/unsup/x.png"),
        (f"{TRAIN} test/cat/c test/dog/d test/unknown/x", SPLIT, "Left out test/unknown"),
        (f"{TRAIN} test/cat/c test/dog/d seg_pred/seg_pred/x", SPLIT, "Left out seg_pred"),
        (f"{TRAIN} val/cat/c val/dog/d test/images/x", SPLIT, "2 in val"),
        ("cat/a dog/b Unlabelled/x cover", PLAIN, "Left out Unlabelled/x.png, cover.png"),
    ],
)
def test_what_is_taken_and_what_is_said(tmp_path, stems, expected, said):
    found, lines = read(tmp_path, stems)
    assert found == expected
    assert said in lines


@pytest.mark.parametrize(
    ("stems", "message", "include", "expected"),
    [
        ("color/cat/a color/dog/b grey/cat/x grey/dog/y", "'color', 'grey'.*'cat'", "color", PLAIN),
        ("cat/images/a cat/masks/x dog/images/b dog/masks/y", "'images', 'masks'", "images", PLAIN),
        (
            "v1/train/cat/a v1/train/dog/b v2/train/cat/x v2/train/dog/y",
            "'v1', 'v2'",
            "v1",
            PLAIN,
        ),
        (
            f"{TRAIN} train_aug/cat/x test/cat/c test/dog/d",
            "'train' and 'train_aug'",
            "train,test",
            SPLIT,
        ),
        ("cat/a dog/b unknown/x", "'unknown' could be a class", "*", f"{PLAIN} x:unknown"),
        ("cat/a dog/b test/x", "'test' could be a class", "cat,dog", PLAIN),
        (f"{TRAIN} extra/x", "'train' could be a class", "train", PLAIN),
        ("cat/a dog/b test_set/x", "'test_set' could be a class", "cat,dog", PLAIN),
        ("cat/a dog/b data/cat/x data/dog/y", "could be the classes", "data", "x:cat y:dog"),
        ("rgb/cat/a rgb/dog/b ir/Cat/x ir/Dog/y ir/Fox/z", "'ir', 'rgb'", "rgb", PLAIN),
        ("jar/a unlabeled_jar/b", "could be a class", "*", "a:jar b:unlabeled_jar"),
        ("image/a mask/b", "only places for files", "*", "a:image b:mask"),
        ("part_1/a part_2/b", "only places for files", "*", "a:part_1 b:part_2"),
        ("Cat/x cat/a dog/b", "'Cat' and 'cat' could be one class", "cat,dog", PLAIN),
        ("cat,/x cat/a dog/b", "'cat' and 'cat,' could be one class", "cat,dog", PLAIN),
        (f"{TRAIN} test/0/x test/1/y", "No folder of .*test.* is a class", "train", PLAIN),
    ],
)
def test_two_readings_are_named_and_include_chooses(tmp_path, stems, message, include, expected):
    with pytest.raises(DataError, match=f"{message}.*--include"):
        read(tmp_path, stems)
    assert read(tmp_path, stems, include=tuple(include.split(",")))[0] == expected


ALL = "images/cat/a images/dog/b images/cat/c images/dog/d images/dog/x"
VARIANTS = {"train1.txt": "a\nb", "test1.txt": "c\nd", "train2.txt": "c\nd", "test2.txt": "a\nb"}


@pytest.mark.parametrize(
    ("stems", "lists"),
    [
        (ALL, {"meta/train.txt": "cat/a\ndog/b", "meta/test.txt": "cat/c\ndog/d"}),
        (ALL, {"TrainImages.txt": "cat/a.png\ndog/b.png", "TestImages.txt": "c.png\nd.png"}),
        (ALL, {"train.txt": "a\nb", "val.txt": "c\nd", "trainval.txt": "a\nb\nc\nd"}),
        ("cat/a dog/b cat/c dog/d", {"test.txt": "c\nd"}),
        (
            "all/a all/b all/c all/d",
            {
                "train.csv": "My photos\n\n,path,label,note\n0,all/a.png,cat,\n1,all/b.png,dog,ok",
                "test.csv": "animal,id\ncat,c\ndog,d",
            },
        ),
        ("cat/a dog/b cat/c dog/d", {"test.txt": "/home/me/cat/c.png\n/home/me/dog/d.png"}),
        (f"{TRAIN} train/dog/x test/cat/c test/dog/d", {"train.txt": "a\nb"}),
        (ALL, {"train.tsv": "id\tlabel\na\tcat\nb\tdog", "test.tsv": "c\tcat\nd\tdog"}),
        (
            "all/a all/b all/c all/d",
            {"train.csv": "file,label\na.png,cat\nb.png,dog", "test.csv": "c.png;cat\nd.png;dog"},
        ),
        (
            "train/cat/images/a train/dog/images/b val/images/c val/images/d test/images/x",
            {"val/val_annotations.txt": "c.png\tcat\t0\t2\t13\t9\nd.png\tdog\t1\t1\t5\t5\n"},
        ),
    ],
)
def test_lists_are_obeyed(tmp_path, stems, lists):
    found, said = read(tmp_path, stems, lists)
    assert (found, "split by its lists" in said) == (SPLIT, True)
    assert ("x.png" in said) == ("/x" in stems)


@pytest.mark.parametrize(
    "stray",
    [
        {"test_predictions.csv": "file,prediction\nc.png,cat\nd.png,cat"},
        {"train.txt": "0 train/cat/a.png"},
        {"train_duplicates.txt": "a.png"},
        {"train.csv": "file,x,y\na.png,1,2\na.png,3,4"},
        {"train.csv": "epoch,loss\n1,0.5"},
    ],
)
def test_other_tables_are_no_lists(tmp_path, stray):
    found, said = read(tmp_path, f"{TRAIN} test/cat/c test/dog/d", stray)
    assert (found, f"Left out {next(iter(stray))}" in said) == (SPLIT, True)


def test_a_list_may_lie_in_a_folder_of_its_own(tmp_path):
    lists = {f"fold{name[-5]}/{name[:-5]}.txt": text for name, text in VARIANTS.items()}
    assert read(tmp_path, ALL, lists, "fold1/test.txt")[0] == SPLIT


def test_the_path_of_a_list_chooses_its_variant(tmp_path):
    with pytest.raises(DataError, match=r"test1\.txt and test2\.txt.*path of one list"):
        read(tmp_path, ALL, VARIANTS)
    assert read(tmp_path, ALL, VARIANTS, "train1.txt")[0] == SPLIT
    assert read(tmp_path, ALL, VARIANTS, "test2.txt")[0] == "a:cat! b:dog! c:cat d:dog"


@pytest.mark.parametrize(
    ("stems", "lists", "message"),
    [
        (ALL, {"train.txt": "a\ngone"}, "line 2: there is no file"),
        (f"{TRAIN} val/c val/d", {"val.txt": "c.png 0\nd.png 1"}, "by number.*by name"),
        (ALL, {"train.txt": "a.png 0 3\nb.png 1 3"}, "line 1: expected a path and a whole"),
        (ALL, {"train.txt": "a.png 0.3\nb.png 0.5"}, "line 1: expected a path and a whole"),
        (ALL, {"train.txt": "a.png cat\nb.png dog\nc.png dog"}, "line 3 gives the class 'dog'"),
        ("cat_train/a cat_test/b dog_train/c dog_test/d more/x", {}, "more/x.png is in neither"),
        (ALL, {"train.txt": "cat a\ndog b", "test.txt": "c.png 0\nd.png 1"}, "not a list of the"),
        ("", {"cat/a.heic": "", "dog/b.dcm": ""}, "HEIF format.*DICOM format"),
    ],
)
def test_refusals(tmp_path, stems, lists, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, stems, lists)
