"""Chooses the features of nodes and edges, and encodes them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.data.datasets.base import FeatureSchema, large_offsets
from pyg_setpool.data.datasets.graphs import Features, Graphs, undirected_adjacency
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.manifest import Manifest, select_names
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.attributes import from_networkx
from pyg_setpool.data.readers.pyg import decode_one_hot
from pyg_setpool.data.readers.raw import Attribute, RawGraphs
from pyg_setpool.data.readers.smiles import from_molecules
from pyg_setpool.data.source import Source

FEATURES = ("attributes", "labels", "both", "degree", "atoms")
_BOTH = ("attributes", "labels")

# For nodes or for edges: under "attributes" each name's width, under "labels" each name's
# categories by column, and under "offsets" what `large_offsets` gave for each name.
Encoding = dict[str, dict[str, Any]]


class Columns(NamedTuple):
    """The columns of encoded features: `num_real` attributes, and then the labels, one-hot."""

    names: list[str]
    offsets: list[float]
    num_real: int


@dataclass(frozen=True)
class GraphSchema(FeatureSchema):
    features: str  # one of FEATURES
    nodes: Encoding
    edges: Encoding = field(default_factory=dict)  # empty without --edge-features
    max_degree: int = 0  # higher degrees share its one-hot column
    elements: list[int] | None = None  # of molecules: the codes of the elements that were seen
    edge_weights: bool = False

    @staticmethod
    def read(sources: list[Any], cache: Path) -> RawGraphs:
        if not isinstance(sources[0], File):
            return from_molecules(sources)
        is_gml = any(file.suffix == ".gml" for file in sources)
        return from_networkx(list(map(read_example, sources)), list(map(str, sources)), is_gml)

    @classmethod
    def fit(cls, raw: RawGraphs, manifest: Manifest, source: Source) -> "GraphSchema":
        name, wanted = manifest.name, source.features
        if wanted not in (None, *FEATURES):
            raise DataError(f"Unknown --features {wanted!r}. Choose from {', '.join(FEATURES)}.")
        if raw.ptr[-1] == 0:
            raise DataError(f"No graph of {name} has a node. Check how the graphs were made.")
        if source.attributes and not raw.named:
            raise DataError(f"The features of {name} have no names. Choose them with --features.")
        offered = sorted({*raw.nodes, *(raw.edge_attributes if source.edge_features else ())})
        chosen = select_names(offered, source.attributes, name, "--attributes")
        on_nodes = _select(raw.nodes, chosen)
        kinds = {attribute.kind for attribute in on_nodes.values()}
        molecules = raw.atoms is not None and not raw.nodes
        available = [kind for kind in _BOTH if kind in kinds]
        available += ["both", "degree"] if len(kinds) == 2 else ["degree"]
        available += ["atoms"] if molecules else []
        default = "both" if "both" in available and (chosen or not raw.named) else available[0]
        features = wanted or ("atoms" if molecules else default)
        if features not in available:
            raise DataError(
                f"{name} lacks the node features for --features {features}. "
                f"Use --features {' or '.join(available)}."
            )
        nodes = _fit(raw.nodes, on_nodes, _used_kinds(features), f"{name}, on the nodes", source)

        edges: Encoding = {}
        if source.edge_features and features != "atoms":
            on_edges = _select(raw.edge_attributes, [k for k in chosen if k in raw.edge_attributes])
            if not on_edges:
                raise DataError(f"{name} has no edge features. Leave out --edge-features.")
            edges = _fit(raw.edge_attributes, on_edges, _BOTH, f"{name}, on the edges", source)
        elif raw.edge_attributes and features != "atoms":
            source.notify(f"{name}: left out the edges' features. See --edge-features.")
        # The PSWE paper's widths: 500 for REDDIT, and 300 for IMDB, which other data shares.
        max_degree = 499 if name.upper().startswith("REDDIT") else 299
        elements = np.unique(raw.atoms[:, 0]).tolist() if molecules else None  # type: ignore[index]
        return cls(features, nodes, edges, max_degree, elements, raw.edge_weights is not None)

    def transform(self, raw: RawGraphs, source: Source, **fields: Any) -> Graphs:
        name, count = fields["name"], int(raw.ptr[-1])
        for what in raw.left_out:
            source.notify(f"{name}: left out {what}.")
        adjacency, rows = undirected_adjacency(raw.edges, count)
        # Training data keeps the features that the model does not use too, for its digest.
        kinds = _BOTH if fields.get("labelled", True) else _used_kinds(self.features)
        attributes, labels = _encode(raw.nodes, self.nodes, kinds, count, f"{name}: the nodes")
        fields |= {"attributes": attributes, "node_labels": labels}
        if self.elements is not None and raw.atoms is not None and raw.bonds is not None:
            fields |= {"atoms": raw.atoms, "bonds": raw.bonds[rows]}
            self._report_new_elements(raw.atoms[:, 0], raw.ptr, fields["names"], source)

        if self.features == "atoms":
            if "atoms" not in fields:
                raise DataError(f"The model was trained on molecules. Pass SMILES, not {name}.")
            nodes = _features(count, raw.atoms, None, [])
        elif self.features == "degree":
            degrees = np.minimum(np.diff(adjacency.indptr)[:, None], self.max_degree)
            nodes = _features(count, None, degrees, [self.max_degree + 1])
        else:
            values = None if self.features == "labels" else attributes
            codes = None if self.features == "attributes" else labels
            nodes = _features(count, values, codes, _widths(self.nodes))
        if self.edges:
            arrays = _encode(
                raw.edge_attributes, self.edges, _BOTH, len(raw.edges), f"{name}: the edges"
            )
            values, codes = (None if array is None else array[rows] for array in arrays)
            fields |= {"edge_attributes": values, "edge_labels": codes}
            fields["edge_features"] = _features(len(rows), values, codes, _widths(self.edges))
        if self.edge_weights and len(rows):
            if raw.edge_weights is None:
                raise DataError(f"The model was trained with edge_weight. Give it to {name} too.")
            fields["edge_weights"] = raw.edge_weights[rows]
        fields |= {"ogb_name": raw.ogb_name if fields.get("labelled", True) else None}
        fields |= {"features": self.features, "node_features": nodes, "keys": raw.keys}
        return Graphs(ptr=raw.ptr, adjacency=adjacency, **fields)

    def node_columns(self) -> Columns:
        """Returns no columns for degrees and atoms."""
        return _columns(self.nodes, _used_kinds(self.features))

    def edge_columns(self) -> Columns:
        return _columns(self.edges, _BOTH if self.edges else ())

    def _report_new_elements(
        self, elements: np.ndarray, ptr: np.ndarray, names: tuple[str, ...], source: Source
    ) -> None:
        atoms = np.flatnonzero(~np.isin(elements, self.elements or []))
        if len(molecules := np.unique(np.searchsorted(ptr, atoms, side="right") - 1)):
            source.notify(
                f"Do not trust the predictions for {quote_all(names[n] for n in molecules)}: they "
                "have chemical elements that training never saw."
            )


def _used_kinds(features: str) -> tuple[str, ...]:
    return _BOTH if features == "both" else (features,)


def _select(attributes: dict[str, Attribute], chosen: list[str]) -> dict[str, Attribute]:
    return {k: one for k, one in attributes.items() if (k in chosen if chosen else one.is_feature)}


def _fit(
    found: dict[str, Attribute],
    selected: dict[str, Attribute],
    used: tuple[str, ...],
    location: str,
    source: Source,
) -> Encoding:
    """A fault in an attribute of a kind that is not `used` is only reported."""
    encoding: Encoding = {"attributes": {}, "labels": {}, "offsets": {}}
    for key, attribute in selected.items():
        try:
            if attribute.kind == "labels":
                encoding["labels"][key] = [list(c.categories) for c in attribute.categories()]
                continue
            encoding["attributes"][key] = attribute.numbers().shape[1]
            if offsets := large_offsets(attribute.numbers()):
                encoding["offsets"][key] = offsets
                source.notify(f"{location}: {quote(key)} is far from 0, so it is centred.")
        except DataError as error:
            if attribute.kind in used:
                others = sorted({one.kind for one in selected.values()} - {attribute.kind})
                choices = " or ".join([*others, "degree"])
                remedy = f"Or go without it: see --attributes and --features {choices}."
                raise DataError(f"{error} {remedy}") from error
            source.notify(f"This run does not use what is at fault here. {error}")
    taken = {kind: list(encoding[kind]) for kind in _BOTH}
    taken["left out"] = [key for key in found if not any(key in keys for keys in taken.values())]
    if found.keys() - set(_BOTH):  # otherwise the names say nothing
        parts = [f"{kind} {quote_all(keys)}" for kind, keys in taken.items() if keys]
        source.notify(f"{location}: {'; '.join(parts)}")
    return encoding


def _encode(
    found: dict[str, Attribute], encoding: Encoding, kinds: tuple[str, ...], count: int, what: str
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Returns float32 attributes and the labels' codes, each `[count, columns]` or None."""
    widths, labels = (encoding[kind] if kind in kinds else {} for kind in _BOTH)
    if count == 0:  # new data without nodes, or without edges, lacks nothing
        values = np.empty((0, sum(widths.values())), np.float32) if widths else None
        return values, np.empty((0, len(_widths(encoding))), np.int64) if labels else None
    if "labels" in encoding["labels"] and found.keys() == {"attributes"}:
        found = decode_one_hot(found["attributes"], encoding["attributes"], encoding["labels"])
    if lacking := [key for key in (*widths, *labels) if key not in found]:
        raise DataError(
            f"{what} lack {quote_all(lacking)}, which the model was trained with. Give them the "
            "same features. PyG's TUDataset needs use_node_attr=True and use_edge_attr=True."
        )

    def check_width(key: str, width: int, trained: int) -> None:
        if width != trained:
            raise DataError(
                f"{what} have {width} value(s) in {quote(key)}, but the model was trained on "
                f"{trained}. Give them the same features."
            )

    real, codes = [], []
    for key, width in widths.items():
        values = found[key].numbers()
        check_width(key, values.shape[1], width)
        offsets = encoding["offsets"].get(key)
        real.append((values - offsets if offsets else values).astype(np.float32))
    for key, trained in labels.items():
        check_width(key, len(found[key].categories()), len(trained))
        for column, known in zip(found[key].categories(), trained, strict=True):
            if unseen := sorted(set(column.categories) - set(known)):
                raise DataError(
                    f"{what} have {quote_all(unseen)} in {quote(key)}, which training never saw. "
                    f"It knows {quote_all(known)}. Leave those graphs out, or train with them."
                )
            codes.append(column.set_categories(known).codes.astype(np.int64))
    return np.hstack(real) if real else None, np.stack(codes, axis=1) if codes else None


def _columns(encoding: Encoding, kinds: tuple[str, ...]) -> Columns:
    def numbered(key: str, width: int) -> list[str]:
        return [key] if width == 1 else [f"{key}[{n}]" for n in range(width)]

    widths, labels = (encoding[kind] if kind in kinds else {} for kind in _BOTH)
    real, one_hot = [], []
    offsets: list[float] = []
    for key, width in widths.items():
        real += numbered(key, width)
        offsets += encoding["offsets"].get(key) or [0.0] * width
    for key, columns in labels.items():
        for name, categories in zip(numbered(key, len(columns)), columns, strict=True):
            one_hot += [f"{name}={category}" for category in categories]
    return Columns(real + one_hot, offsets + [0.0] * len(one_hot), len(real))


def _widths(encoding: Encoding) -> list[int]:
    return [len(categories) for columns in encoding["labels"].values() for categories in columns]


def _features(
    count: int, values: np.ndarray | None, codes: np.ndarray | None, widths: list[int]
) -> Features:
    values = np.empty((count, 0), np.float32) if values is None else values
    if codes is None:
        codes, widths = np.empty((count, 0), np.int64), []
    starts = np.cumsum([values.shape[1], *widths])
    return Features(values, codes + starts[:-1], int(starts[-1]))
