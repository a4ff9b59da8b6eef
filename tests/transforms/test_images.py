import pytest
import torch
import torch.nn.functional as F

from pyg_setpool import PMAAggregation
from pyg_setpool.transforms import grid_set, patch_set


def test_patches_of_unequal_images_are_those_of_unfold():
    images = [torch.randn(3, *size) for size in [(8, 12), (4, 4), (11, 5)]]
    x, pos, index = patch_set(images, 4)
    assert torch.equal(x, torch.cat([F.unfold(image, 4, stride=4).T for image in images]))
    assert index.tolist() == [0] * 6 + [1] + [2] * 2
    torch.testing.assert_close(pos[1], torch.tensor([0.25, 0.5]))
    assert pos[6:].tolist() == [[0.5, 0.5], [0.25, 0.5], [0.75, 0.5]]


def test_a_stack_a_list_and_one_image_agree():
    images = torch.randint(256, (3, 2, 6, 9), dtype=torch.uint8)
    torch.testing.assert_close(patch_set(images, 3), patch_set(list(images), 3))
    torch.testing.assert_close(patch_set(images[:1], 3), patch_set(images[0], 3))
    assert [part.shape for part in patch_set(images[:0], 3)] == [(0, 18), (0, 2), (0,)]


def test_a_map_pools_the_same_beside_other_sizes_and_gets_gradients():
    maps = [torch.randn(5, 2, 3, requires_grad=True), torch.randn(5, 7, 7)]
    x, _, index = grid_set(maps)
    pool = PMAAggregation(5)
    torch.testing.assert_close(pool(x, index)[:1], pool(maps[0].flatten(1).T))
    x.square().sum().backward()
    torch.testing.assert_close(maps[0].grad, 2 * maps[0])


@pytest.mark.parametrize(
    ("images", "size", "message"),
    [
        ([], 2, "got none"),
        (torch.ones(4, 4), 2, r"image\[None\]"),
        (torch.ones(1, 4, 4).numpy(), 2, "got ndarray"),
        (torch.ones(1, 4, 4), 0, "patch_size"),
        ([torch.ones(1, 4, 4), torch.ones(1, 4, 1)], 2, "image 1 has 4 x 1"),
        ([torch.ones(1, 4, 4), torch.ones(3, 4, 4)], 2, "1 channels .* 3 channels"),
        ([torch.ones(1, 4, 4), torch.ones(1, 4, 4).byte()], 2, "float32.*uint8"),
    ],
)
def test_bad_input(images, size, message):
    with pytest.raises((TypeError, ValueError), match=message):
        patch_set(images, size)
