"""Chooses the shapes for the PSWE supplement's figures, and packs them to store with a fold."""

import base64
from typing import Any

import numpy as np

from pyg_setpool.data.augment.clouds import fixed_sample
from pyg_setpool.data.datasets.clouds import Clouds

SHOWN = 5  # the number of nearest shapes, of farthest shapes, and of classes
_POINTS = 512


def choose_shapes(clouds: Clouds, ids: np.ndarray, distances: np.ndarray) -> dict[str, Any]:
    """Returns the shapes that are nearest to and farthest from the reference.

    "classes" has the nearest, median and farthest shape of the classes whose distances vary most.
    """

    def shapes(indices: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "name": clouds.names[i],
                "class": clouds.classes[clouds.y[i]],
                "distance": float(f"{distance:.6g}"),
                "points": _pack(clouds, i),
            }
            for i, distance in zip(ids[indices], distances[indices], strict=True)
        ]

    order = distances.argsort(kind="stable")
    labels = clouds.y[ids[order]]
    classes = [order[labels == label] for label in np.unique(labels)]
    classes.sort(key=lambda indices: -distances[indices].var())
    return {
        "nearest": shapes(order[:SHOWN]),
        "farthest": shapes(order[::-1][:SHOWN]),
        "classes": [shapes(indices[[0, len(indices) // 2, -1]]) for indices in classes[:SHOWN]],
    }


def unpack(text: str) -> np.ndarray:
    """Returns `[points, 3]` from -1 to 1, with z up."""
    return np.frombuffer(base64.b64decode(text), np.int8).reshape(-1, 3) / 127


def _pack(clouds: Clouds, index: int) -> str:
    points = fixed_sample(clouds.batch(np.array([index])), _POINTS)[0].numpy()
    points = np.roll(points - (points.min(0) + points.max(0)) / 2, 2 - clouds.up, axis=1)
    quantized = (127 * points / (np.abs(points).max() or 1)).round().astype(np.int8)
    return base64.b64encode(quantized.tobytes()).decode()
