from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_setpool._checks import check_count


def patch_set(images: Tensor | Sequence[Tensor], patch_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts each image into a set of square patches, row by row.

    As in a strided convolution, pixels at the bottom and right that fill no patch are left out.

    Args:
        images: ``[B, C, H, W]``, one image ``[C, H, W]``, or a list of such images of any sizes.
        patch_size: The side of a patch, in pixels.

    Returns:
        ``x`` ``[N, C * patch_size ** 2]``, in the order and with the values of ``F.unfold``;
        ``pos`` ``[N, 2]``, each patch's centre as (row, column), from 0 to 1 across the patches of
        its image; and ``index`` ``[N]``, each patch's image.

    Examples:
        >>> x, pos, index = patch_set([torch.rand(3, 32, 32), torch.rand(3, 16, 40)], 16)
        >>> x.shape, index
        (torch.Size([6, 768]), tensor([0, 0, 0, 0, 1, 1]))
    """
    return _to_sets("images", images, check_count("patch_size", patch_size))


def grid_set(maps: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Turns each feature map into the set of its cells: ``patch_set`` with patches of one pixel.

    Examples:
        >>> x, pos, index = grid_set(torch.rand(2, 512, 7, 7))
        >>> x.shape, pos.shape
        (torch.Size([98, 512]), torch.Size([98, 2]))
    """
    return _to_sets("maps", maps, 1)


def _to_sets(
    name: str, images: Tensor | Sequence[Tensor], side: int
) -> tuple[Tensor, Tensor, Tensor]:
    xs, positions, indices, first = [], [], [], 0
    for stack in _as_stacks(name, images):
        count, rows, columns = stack.size(0), stack.size(2) // side, stack.size(3) // side
        if rows == 0 or columns == 0:
            raise ValueError(
                f"Expected '{name}' of at least {side} x {side} pixels, but image {first} has "
                f"{stack.size(2)} x {stack.size(3)}. Put channels first, and enlarge small ones"
            )
        patches = stack.unfold(2, side, side).unfold(3, side, side)  # [B, C, rows, columns, s, s]
        xs.append(patches.movedim(1, 3).flatten(3).flatten(0, 2))
        dtype = torch.promote_types(stack.dtype, torch.float32)
        axes = [
            (torch.arange(n, dtype=dtype, device=stack.device) + 0.5) / n for n in (rows, columns)
        ]
        positions.append(torch.cartesian_prod(*axes).repeat(count, 1))
        indices.append(
            first + torch.arange(count * rows * columns, device=stack.device) // (rows * columns)
        )
        first += count
    if len(xs) == 1:
        return xs[0], positions[0], indices[0]
    return torch.cat(xs), torch.cat(positions), torch.cat(indices)


def _as_stacks(name: str, images: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """Returns the images as stacks ``[B, C, H, W]`` of the same channels, dtype and device."""
    if isinstance(images, Tensor) and images.dim() == 4:
        return [images]
    listed = list(images) if isinstance(images, Sequence) else [images]
    if not listed:
        raise ValueError(f"Expected some '{name}', got none. For no sets, pass [0, C, H, W]")
    for image in listed:
        if not isinstance(image, Tensor):
            raise TypeError(
                f"Expected '{name}' to be a tensor or a list of tensors, got "
                f"{type(image).__name__}. Convert each to a tensor [C, H, W]"
            )
        if image.dim() != 3:
            raise ValueError(
                f"Expected '{name}' as [B, C, H, W] or as a list of [C, H, W], got shape "
                f"{list(image.shape)}. Give a grey image its channel with image[None]"
            )
    kinds = {f"{image.size(0)} channels of {image.dtype} on {image.device}" for image in listed}
    if len(kinds) > 1:
        raise ValueError(
            f"Expected '{name}' that differ only in height and width, got "
            f"{' and '.join(sorted(kinds))}. Convert them to one kind, with channels first"
        )
    return [image[None] for image in listed]
