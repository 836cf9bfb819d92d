"""Images with their boxes, from COCO or made up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainrate.data.coco import CocoImage, read_coco
from trainrate.data.images import read_image
from trainrate.errors import BadData

SYNTHETIC_TRAIN, SYNTHETIC_HELD_OUT, SYNTHETIC_CLASSES = 2**16, 32, 80
GRID_SIDE = 3  # each object has a cell of its own, so that none hides another
COLOURS = 255 * np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]], "u1")


@dataclass(frozen=True)
class Scene:
    """uint8 pixels, and the objects in them as `CocoImage` gives them."""

    pixels: Tensor
    boxes: Tensor
    labels: Tensor
    crowd: Tensor


@dataclass(frozen=True)
class Scenes:
    count: int
    load: Callable[[int], Scene]


def load_scenes(path: Path | None, size: int, seed: int) -> tuple[int, Scenes, Scenes]:
    """The number of classes, the training scenes and the held-out ones."""
    if path is None:
        return (
            SYNTHETIC_CLASSES,
            Scenes(SYNTHETIC_TRAIN, partial(draw_scene, size, (seed, 0))),
            Scenes(SYNTHETIC_HELD_OUT, partial(draw_scene, size, (seed, 1))),
        )
    coco = read_coco(path)
    return (
        len(coco.classes),
        Scenes(len(coco.train), partial(read_scene, coco.train)),
        Scenes(len(coco.held_out), partial(read_scene, coco.held_out)),
    )


def read_scene(images: Sequence[CocoImage], index: int) -> Scene:
    image = images[index]
    pixels = read_image(image.path)
    _, height, width = pixels.shape
    if (width, height) != (image.width, image.height):
        raise BadData(
            image.path,
            f"is {width}×{height} when upright, but was annotated at {image.width}×{image.height}. "
            "Use the image that the boxes were drawn on, or remove its EXIF rotation.",
        )
    return Scene(pixels, *map(torch.from_numpy, (image.boxes, image.labels, image.crowd)))


def draw_scene(size: int, seeds: tuple[int, int], index: int) -> Scene:
    """Rectangles on grey, whose colours are their classes. At 300 it is 640×480, as in COCO."""
    random = np.random.default_rng([*seeds, index])
    canvas = np.array([size * 32 // 15, size * 8 // 5])
    cell = canvas // GRID_SIDE
    count = random.integers(1, GRID_SIDE**2 + 1)
    places = np.column_stack(np.divmod(random.permutation(GRID_SIDE**2)[:count], GRID_SIDE))
    sizes = random.integers(cell // 2, cell, (count, 2))
    boxes = np.hstack([places * cell + random.integers(cell - sizes), sizes])
    labels = random.integers(len(COLOURS), size=count)
    pixels = np.full((canvas[1], canvas[0], 3), random.integers(64, 192), dtype=np.uint8)
    for (left, top, width, height), label in zip(boxes, labels, strict=True):
        pixels[top : top + height, left : left + width] = np.tile(COLOURS[label], (width, 1))
    return Scene(
        torch.from_numpy(pixels).permute(2, 0, 1),
        torch.from_numpy(boxes).float(),
        torch.from_numpy(labels),
        torch.zeros(int(count), dtype=torch.bool),
    )
