import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import real_zip, write_tu


@pytest.mark.parametrize(
    ("absent", "kind", "width"),
    [
        ([], "both", 5),
        (["node_labels"], "attributes", 2),
        (["node_attributes"], "labels", 3),
        (["node_attributes", "node_labels"], "degree", 300),
    ],
)
def test_the_default_is_all_that_a_tu_set_has(tmp_path, absent, kind, width):
    graphs = load(write_tu(tmp_path, **dict.fromkeys(absent)))
    assert (graphs.features, graphs.node_features.width) == (kind, width)


def test_each_choice_on_one_folder(tmp_path):
    write_tu(tmp_path, node_labels="1, 0\n2, 0\n9, 0\n1, 1\n2, 1\n9, 1\n1, 1\n")
    expected = {
        "attributes": [[-3.5, 4], [2.5, 3]],
        "labels": [[1, 0, 0, 0, 1], [0, 0, 1, 1, 0]],
        "both": [[-3.5, 4, 1, 0, 0, 0, 1], [2.5, 3, 0, 0, 1, 1, 0]],
        "degree": np.eye(300)[[1, 2]].tolist(),
    }
    for kind, rows in expected.items():
        assert load(tmp_path, features=kind).node_features.dense(np.array([3, 2])).tolist() == rows


@pytest.mark.parametrize(
    ("absent", "kind", "message"),
    [
        ("node_labels", "both", "Use --features attributes or degree"),
        ("node_attributes", "attributes", "Use --features labels or degree"),
    ],
)
def test_a_choice_that_the_data_lacks(tmp_path, absent, kind, message):
    with pytest.raises(DataError, match=message):
        load(write_tu(tmp_path, **{absent: None}), features=kind)


@pytest.mark.parametrize(("name", "width"), [("IMDB-BINARY", 300), ("REDDIT-BINARY", 500)])
def test_degrees_are_clipped_and_stored_compactly(tmp_path, name, width):
    star = {
        "A": "".join(f"1, {leaf}\n" for leaf in range(2, 701)),
        "graph_indicator": "1\n" * 700,
        "graph_labels": "0\n",
    }
    features = load(write_tu(tmp_path, name, star)).node_features
    assert features.dense(np.array([0, 1])).tolist() == np.eye(width)[[-1, 1]].tolist()
    assert features.values.size + features.ones.size == 700


def test_standardizing_is_fitted_on_the_given_nodes_and_spares_one_hots(tmp_path):
    graphs = load(write_tu(tmp_path, node_attributes="1,.1\n2,.1\n6,.1\n" + "90,4\n" * 4))
    features = graphs.node_features
    x = features.scaled(*features.scaling(np.arange(3))).dense(np.arange(7))
    expected = StandardScaler().fit(graphs.attributes[:3]).transform(graphs.attributes)
    np.testing.assert_allclose(x[:, :2], expected, atol=1e-5)
    assert x[:, 2:].tolist() == np.eye(3)[[0, 1, 2, 0, 1, 2, 0]].tolist()


def test_enzymes_gets_its_18_attributes_and_3_labels():
    graphs = load(real_zip("ENZYMES"))
    assert (graphs.features, graphs.node_features.width) == ("both", 21)
