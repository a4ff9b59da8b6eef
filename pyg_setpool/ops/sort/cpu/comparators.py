"""Sorting networks, as sequences of pairs of rows to compare. Sizes are powers of two."""

from collections.abc import Iterator

Network = Iterator[tuple[int, int]]


def merge_network(size: int, start: int = 0, step: int = 1) -> Network:
    """Batcher's odd-even merge of two sorted halves."""
    if size == 2:
        yield start, start + step
        return
    yield from merge_network(size // 2, start, 2 * step)
    yield from merge_network(size // 2, start + step, 2 * step)
    yield from ((start + i * step, start + (i + 1) * step) for i in range(1, size - 1, 2))


def sort_network(size: int, start: int = 0) -> Network:
    if size > 1:
        yield from sort_network(size // 2, start)
        yield from sort_network(size // 2, start + size // 2)
        yield from merge_network(size, start)


def clean_network(size: int, start: int = 0) -> Network:
    """Sorts a bitonic sequence."""
    if size > 1:
        yield from ((i, i + size // 2) for i in range(start, start + size // 2))
        yield from clean_network(size // 2, start)
        yield from clean_network(size // 2, start + size // 2)
