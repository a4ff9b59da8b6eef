"""The shapes that the PSWE supplement pictures, small enough to be stored with a fold."""

import base64
from typing import Any

import numpy as np

from pyg_setpool.data.augment.clouds import fixed_sample
from pyg_setpool.data.datasets.clouds import Clouds

SHOWN = 5  # shapes at either end, and classes
_POINTS = 512


def choose_shapes(clouds: Clouds, ids: np.ndarray, distances: np.ndarray) -> dict[str, Any]:
    """The nearest and the farthest of all, and the nearest, the median and the farthest of each
    of the classes whose distances vary most."""

    def shapes(places: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "name": clouds.names[i],
                "class": clouds.classes[clouds.y[i]],
                "distance": float(f"{distance:.6g}"),
                "points": _pack(clouds, i),
            }
            for i, distance in zip(ids[places], distances[places], strict=True)
        ]

    order = distances.argsort(kind="stable")
    labels = clouds.y[ids[order]]
    classes = [order[labels == label] for label in np.unique(labels)]
    classes.sort(key=lambda places: -distances[places].var())
    return {
        "nearest": shapes(order[:SHOWN]),
        "farthest": shapes(order[::-1][:SHOWN]),
        "classes": [shapes(places[[0, len(places) // 2, -1]]) for places in classes[:SHOWN]],
    }


def unpack(text: str) -> np.ndarray:
    """`[points, 3]` from -1 to 1, with z up."""
    return np.frombuffer(base64.b64decode(text), np.int8).reshape(-1, 3) / 127


def _pack(clouds: Clouds, place: int) -> str:
    points = fixed_sample(clouds.batch(np.array([place])), _POINTS)[0].numpy()
    points = np.roll(points - (points.min(0) + points.max(0)) / 2, 2 - clouds.up, axis=1)
    steps = (127 * points / (np.abs(points).max() or 1)).round().astype(np.int8)
    return base64.b64encode(steps.tobytes()).decode()
