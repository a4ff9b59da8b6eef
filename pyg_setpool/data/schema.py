"""What is learned from a run's data, stored with its weights, and applied unchanged to new data."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pyg_setpool.data.datasets.bags import BagSchema
from pyg_setpool.data.datasets.base import FeatureSchema
from pyg_setpool.data.datasets.clouds import CloudSchema
from pyg_setpool.data.datasets.graph_schema import GraphSchema
from pyg_setpool.data.datasets.images import ImageSchema
from pyg_setpool.data.labels import Labels

FEATURE_SCHEMAS: dict[str, type[FeatureSchema]] = {
    "graphs": GraphSchema,
    "bags": BagSchema,
    "clouds": CloudSchema,
    "images": ImageSchema,
}


@dataclass(frozen=True)
class Schema:
    dataset: str  # the name of the training data
    kind: str
    labels: Labels
    features: FeatureSchema
    # What one fold takes from its training part: the features' scaling, and the mean set size.
    statistics: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Returns plain Python values, which `torch.load` reads without unpickling a class."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Schema":
        features = FEATURE_SCHEMAS[stored["kind"]](**stored["features"])
        labels = Labels(**stored["labels"])
        return cls(stored["dataset"], stored["kind"], labels, features, stored["statistics"])
