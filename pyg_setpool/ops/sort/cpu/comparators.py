"""Sorting networks, as sequences of pairs of rows to compare.

Every comparator moves the smaller key to the earlier row. Padding of minus infinity before the
rows, or of infinity after them, would therefore never move. So the network for any number of rows
is that for a power of two, without the comparators that touch the padding.
"""

from collections.abc import Iterator

Network = Iterator[tuple[int, int]]


def sort_network(count: int, start: int = 0) -> Network:
    """Sorts ``count`` rows from ``start``, with Batcher's odd-even merge sort."""
    if count > 1:
        half = count // 2
        yield from sort_network(half, start)
        yield from sort_network(count - half, start + half)
        yield from ((start + i, start + j) for i, j in merge_network(half, count - half))


def merge_network(low: int, high: int) -> Network:
    """Merges ``low`` sorted rows with the ``high`` sorted rows that follow."""
    half = _power_of_two(max(low, high))
    return _within(low + high, _odd_even_merge(2 * half, low - half, 1))


def clean_network(count: int) -> Network:
    """Sorts rows that are bitonic when infinities follow them."""
    return _within(count, _halve(_power_of_two(count), 0))


def _power_of_two(minimum: int) -> int:
    return 1 << (minimum - 1).bit_length()


def _within(count: int, network: Network) -> Network:
    return ((i, j) for i, j in network if i >= 0 and j < count)


def _odd_even_merge(size: int, start: int, step: int) -> Network:
    """Merges two sorted halves with Batcher's odd-even merge."""
    if size == 2:
        yield start, start + step
        return
    yield from _odd_even_merge(size // 2, start, 2 * step)
    yield from _odd_even_merge(size // 2, start + step, 2 * step)
    yield from ((start + i * step, start + (i + 1) * step) for i in range(1, size - 1, 2))


def _halve(size: int, start: int) -> Network:
    if size > 1:
        yield from ((i, i + size // 2) for i in range(start, start + size // 2))
        yield from _halve(size // 2, start)
        yield from _halve(size // 2, start + size // 2)
