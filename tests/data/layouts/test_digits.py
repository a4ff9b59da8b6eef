import numpy as np
from sklearn.datasets import load_digits

from tests.data.helpers import load


def test_graphs_are_the_inked_pixels_joined_to_their_four_nearest():
    graphs, digits = load("digits"), load_digits()
    assert graphs.y.tolist() == digits.target.tolist()
    for g in (0, 900, 1796):
        nodes = slice(graphs.ptr[g], graphs.ptr[g + 1])
        image = digits.images[g]
        pixels = [(row, col) for row in range(8) for col in range(8) if image[row, col]]
        expected = [(col / 7, row / 7, image[row, col] / 16) for row, col in pixels]
        np.testing.assert_allclose(graphs.attributes[nodes], expected, rtol=1e-6)

        near = np.zeros((len(pixels), len(pixels)), dtype=bool)
        for i, (row, col) in enumerate(pixels):
            ranked = sorted(
                ((r - row) ** 2 + (c - col) ** 2, j) for j, (r, c) in enumerate(pixels) if j != i
            )
            near[i, [j for _, j in ranked[:4]]] = True
        np.testing.assert_array_equal(graphs.adjacency[nodes, nodes].toarray(), near | near.T)
        assert graphs.adjacency[nodes].nnz == (near | near.T).sum()
