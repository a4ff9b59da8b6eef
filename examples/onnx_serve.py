"""Serves the model of onnx_export.py. It needs NumPy and ONNX Runtime, but not torch.

python examples/onnx_serve.py [classifier.onnx]
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, default=Path("classifier.onnx"))
path = parser.parse_args().path
if not path.is_file():
    parser.error(f"there is no {path}. Write it with examples/onnx_export.py")
session = onnxruntime.InferenceSession(path)


def classify(sets: list[np.ndarray]) -> np.ndarray:
    ptr = np.cumsum([0, *map(len, sets)], dtype=np.int64)
    (logits,) = session.run(["logits"], {"x": np.concatenate(sets, dtype=np.float32), "ptr": ptr})
    return logits.argmax(1)


rng = np.random.default_rng(0)
blobs = [rng.normal(size=(n, 2)) for n in rng.integers(20, 200, 150)]
rings = [2**0.5 * blob / np.linalg.norm(blob, axis=1, keepdims=True) for blob in blobs]
correct = classify(blobs + rings) == np.repeat([0, 1], len(blobs))
print(f"ONNX Runtime, on generated sets: {correct.mean():.0%} test accuracy")
