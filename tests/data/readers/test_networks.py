import json
import math

import networkx as nx
import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.networks import is_node_link, read_gml, read_graphml, read_node_link
from tests.data.media import write
from tests.data.samples import UNTIDY

READERS = {"graphml": read_graphml, "gml": read_gml, "json": read_node_link}
WRITERS = {
    "graphml": lambda graph: "\n".join(nx.generate_graphml(graph)),
    "gml": lambda graph: "\n".join(nx.generate_gml(graph)),
    "json": lambda graph: json.dumps(nx.node_link_data(graph, edges="links"), indent=1),
}


@pytest.fixture(params=READERS)
def suffix(request):
    return request.param


@pytest.fixture
def save(tmp_path):
    return lambda suffix, text: File.at(write(tmp_path, {f"g.{suffix}": text}) / f"g.{suffix}")


@pytest.fixture
def read(save):
    return lambda suffix, text: READERS[suffix](save(suffix, text))


def sample(kind=nx.Graph):
    graph = nx.path_graph(3, kind)
    nx.set_node_attributes(graph, {0: 0.5, 1: 1.5, 2: -4.5}, "mass")
    return graph


def assert_sample(graph):
    assert [float(mass) for _, mass in graph.nodes(data="mass")] == [0.5, 1.5, -4.5]
    assert [(int(u), int(v)) for u, v in graph.edges()] == [(0, 1), (1, 2)]


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_directions_repeated_edges_and_loops_are_kept(read, suffix, kind):
    graph = sample(kind)
    graph.add_edges_from([(0, 1), (2, 2)])
    found = read(suffix, WRITERS[suffix](graph))
    assert found.is_directed() == graph.is_directed()
    assert [(int(u), int(v)) for u, v in found.edges()] == list(graph.edges())


def test_encodings_and_line_ends(read, suffix):
    for change in "clean", "bom", "utf-16", "crlf", "cr", "blank lines":
        assert_sample(read(suffix, UNTIDY[change](WRITERS[suffix](sample()))))


def test_graphml_values_are_text_with_defaults_and_need_no_namespace(read):
    graph = read(
        "graphml",
        """
        <?xml version="1.0"?><graphml>
        <key id="a" for="node" attr.name="on" attr.type="boolean"><default>false</default></key>
        <key id="b" for="node" attr.name="mass" attr.type="double"><default/></key>
        <key id="c" for="edge" attr.name="weight" attr.type="int"><default>1</default></key>
        <graph edgedefault="undirected">
        <node id="x"><data key="a"> true</data><data key="b">4.5 mg</data></node><node id="y"/>
        <edge source="x" target="y"/></graph></graphml>""",
    )
    assert graph.nodes["x"] == {"on": " true", "mass": "4.5 mg"}
    assert graph.nodes["y"] == {"on": "false", "mass": ""}
    assert graph.edges["x", "y"] == {"weight": "1"}


def test_yed_nodes_without_a_shape_are_marked(read):
    graph = read(
        "graphml",
        """<graphml xmlns:y="http://www.yworks.com/xml/graphml">
        <key id="g" for="node" yfiles.type="nodegraphics"/><graph><node id="a"><data key="g">
        <y:ImageNode><y:Geometry x="1" y="2"/></y:ImageNode></data></node></graph></graphml>""",
    )
    assert graph.nodes["a"] == {"x": "1", "y": "2", "shape_type": ""}


def test_gml_as_igraph_writes_it(read):
    text = """graph [ node [ id 0 label "a 1e-05 " small -1e-05 ] node [ id 1 gap NaN ]
        edge [ source 0 target 1 weight -Inf ] edge [ source 0 target 1 weight Inf ] ]"""
    graph = read("gml", text)
    assert graph.nodes[0] == {"label": "a 1e-05 ", "small": -1e-5}
    assert math.isnan(graph.nodes[1]["gap"])
    assert [weight for *_, weight in graph.edges(data="weight")] == [-math.inf, math.inf]


def test_node_link_variants(read, save):
    assert_sample(read("json", WRITERS["json"](sample()).replace("links", "edges")))
    grid = nx.grid_2d_graph(2, 2)
    assert list(read("json", WRITERS["json"](grid)).edges()) == list(grid.edges())
    assert is_node_link(save("json", '{"nodes": [], "links": []}'))
    assert not any(is_node_link(save("json", text)) for text in ("[1]", '{"nodes": 3}'))
    with pytest.raises(DataError, match=r"g\.json.*'links'"):
        read("json", '{"nodes": []}')
    with pytest.raises(DataError, match=r"g\.json.*line 1"):
        is_node_link(save("json", '{"nodes": ['))


def test_a_repeated_node(read, suffix):
    node = {"graphml": 'id="2"', "gml": "id 2", "json": '"id": 2'}[suffix]
    with pytest.raises(DataError, match=f"g.{suffix}: node .*1.* (twice|duplicated)"):
        read(suffix, WRITERS[suffix](sample()).replace(node, node.replace("2", "1")))


def test_an_edge_to_an_absent_node(read, suffix):
    edge = {"graphml": 'target="2"', "gml": "target 2", "json": '"target": 2'}[suffix]
    with pytest.raises(DataError, match=f"g.{suffix}: .*edge.*7"):
        read(suffix, WRITERS[suffix](sample()).replace(edge, edge.replace("2", "7")))


def test_a_truncated_file_is_named(read, suffix):
    lines = WRITERS[suffix](sample()).splitlines(keepends=True)
    for length in range(len(lines)):
        with pytest.raises(DataError, match=f"g.{suffix}"):
            read(suffix, "".join(lines[:length]))


@pytest.mark.parametrize("entity", ['"ha"', 'SYSTEM "labels.csv"'])
def test_xml_entities_are_refused(read, entity):
    with pytest.raises(DataError, match="XML entities"):
        read("graphml", f"<!DOCTYPE graphml [<!ENTITY e {entity}>]><graphml>&e;</graphml>")


def test_an_external_dtd_is_not_fetched(read, collection):
    doctype = f'<!DOCTYPE graphml SYSTEM "http://127.0.0.1:{collection.server_port}/g.dtd">'
    assert_sample(read("graphml", doctype + WRITERS["graphml"](sample())))
    assert collection.requests == []


@pytest.mark.parametrize("closing_tag", ["</graphml>", "</node>"])
def test_several_or_nested_graphs(read, closing_tag):
    text = WRITERS["graphml"](sample()).replace(closing_tag, "<graph/>" + closing_tag, 1)
    with pytest.raises(DataError, match="has 2 graphs"):
        read("graphml", text)
