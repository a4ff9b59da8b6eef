"""Finds the nearest point clouds under the sliced-Wasserstein distance, without training.

    python examples/nearest_clouds.py [clouds.npz]

The file holds `points` [clouds, n, 3] and `labels`, and may hold `is_train` and `names`. Without
one, the clouds are generated: noisy spheres, cubes and cylinders of different numbers of points.
"""

import argparse

import numpy as np
from sklearn.neighbors import NearestNeighbors

from pyg_setpool.sklearn import SetEmbedding

SHAPES = {
    "sphere": lambda x: np.linalg.norm(x, axis=1),
    "cube": lambda x: np.abs(x).max(1),
    "cylinder": lambda x: np.maximum(np.linalg.norm(x[:, :2], axis=1), np.abs(x[:, 2])),
}


def generate(shape: str, rng: np.random.Generator) -> np.ndarray:
    x = rng.normal(size=(rng.integers(300, 900), 3))
    return x / SHAPES[shape](x)[:, None] + 0.05 * rng.normal(size=x.shape)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", help="an .npz file")
path = parser.parse_args().path

rng = np.random.default_rng(0)
if path:
    stored = dict(np.load(path))
    clouds, labels = stored["points"].astype(np.float32), stored["labels"]
else:
    stored, labels = {}, rng.choice(list(SHAPES), 150)
    clouds = [generate(shape, rng) for shape in labels]
names = stored.get("names", [f"{label} {i}" for i, label in enumerate(labels)])
is_train = stored.get("is_train", rng.permutation(len(labels)) % 5 > 0).astype(bool)
train, queries = np.flatnonzero(is_train), np.flatnonzero(~is_train)
print(f"{path or 'Generated shapes'}: {len(queries)} queries among {len(train)} clouds")

for title, rows in {
    "Mean and covariance": np.array([[*x.mean(0), *np.cov(x.T).flat] for x in clouds]),
    "SetEmbedding": SetEmbedding(random_state=0).fit_transform(clouds),
}.items():
    distances, found = NearestNeighbors(n_neighbors=3).fit(rows[train]).kneighbors(rows[queries])
    accuracy = (labels[train[found[:, 0]]] == labels[queries]).mean()
    print(f"{title}: the nearest cloud has the query's class in {accuracy:.0%}")

for i in rng.permutation(len(queries))[:3]:
    nearest = (f"{names[j]} ({d:.3f})" for j, d in zip(train[found[i]], distances[i], strict=True))
    print(f"Nearest to {names[queries[i]]}: {', '.join(nearest)}")
