"""The size of a batch that a dataset made itself, for a DataLoader with `batch_size=None`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping


def size_by_shape(batch: object) -> int | None:
    """The first dimension, if it is the only one that two or more tensors all share.

    Inputs and labels share the batch dimension. With two such, either could be the sequence.
    """
    shapes = list(_shapes(batch))
    if len(shapes) < 2 or not all(shapes):
        return None
    shared = [axis for axis in range(min(map(len, shapes))) if len({s[axis] for s in shapes}) == 1]
    return shapes[0][0] if shared == [0] else None


def _shapes(value: object) -> Iterator[tuple[int, ...]]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for part in value:
            yield from _shapes(part)
    elif isinstance(shape := getattr(value, "shape", None), tuple):
        yield tuple(shape)
