"""Default boxes, their matching with objects, and the loss.

A box is left, top, right and bottom, as fractions of the image. Label 0 is the background, and
also marks the empty boxes that pad a batch. No shape here depends on a value, so nothing in a step
waits for the device.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

#: The side of each feature map's boxes, and of those that a seventh map would have.
SCALES = (0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05)
#: Each gives a map one wide and one tall box, beside its two squares.
ASPECT_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
BOXES_PER_CELL = tuple(2 + 2 * len(ratios) for ratios in ASPECT_RATIOS)
MATCHING_OVERLAP = 0.5
NEGATIVES_PER_MATCH = 3
CENTER_UNIT, SIZE_UNIT = 0.1, 0.2


def default_boxes(sides: Sequence[int]) -> Tensor:
    """In the order of the network's outputs: by feature map, row, column and shape."""
    maps = []
    for level, side in enumerate(sides):
        scale = SCALES[level]
        between = math.sqrt(scale * SCALES[level + 1])
        shapes = [(scale, scale), (between, between)]
        for stretch in map(math.sqrt, ASPECT_RATIOS[level]):
            shapes += [(scale * stretch, scale / stretch), (scale / stretch, scale * stretch)]
        steps = (torch.arange(side) + 0.5) / side
        centers = torch.cartesian_prod(steps, steps).flip(1)
        sizes = torch.tensor(shapes).clamp(max=1)
        maps.append(torch.cat(torch.broadcast_tensors(centers[:, None], sizes), 2).flatten(0, 1))
    boxes: Tensor = box_convert(torch.cat(maps), "cxcywh", "xyxy")
    return boxes


def encode(boxes: Tensor, defaults: Tensor) -> Tensor:
    """The offsets that turn the default boxes into `boxes`."""
    (center, size), (default_center, default_size) = _center_size(boxes), _center_size(defaults)
    shift = (center - default_center) / default_size
    growth = (size.clamp(min=1e-6) / default_size).log()  # padding has no size
    return torch.cat([shift / CENTER_UNIT, growth / SIZE_UNIT], dim=-1)


def decode(offsets: Tensor, defaults: Tensor) -> Tensor:
    default_center, default_size = _center_size(defaults)
    center = default_center + offsets[..., :2] * CENTER_UNIT * default_size
    size = (offsets[..., 2:] * SIZE_UNIT).exp() * default_size
    return torch.cat([center - size / 2, center + size / 2], dim=-1)


def match(boxes: Tensor, labels: Tensor, defaults: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets and the label that each default box should give, for a padded batch.

    A default box takes the object that it overlaps most, if by half or more. Each object also
    claims its best default box, however poor that is.
    """
    overlap = _overlaps(boxes, defaults)
    claim = (labels > 0).to(overlap.dtype)  # lifts that overlap above every other
    overlap.scatter_add_(2, overlap.argmax(dim=2, keepdim=True), claim[..., None])
    best_overlap, chosen = overlap.max(dim=1)
    offsets = encode(boxes.gather(1, chosen[..., None].expand(-1, -1, 4)), defaults)
    return offsets, labels.gather(1, chosen).masked_fill(best_overlap < MATCHING_OVERLAP, 0)


def multibox_loss(
    offsets: Tensor, logits: Tensor, target_offsets: Tensor, target_labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The box loss and the class loss: each image's over its matches, then the batch's mean."""
    matched = target_labels > 0
    matches = matched.sum(dim=1).clamp(min=1)  # an empty image still has negatives to learn
    misplacement = F.smooth_l1_loss(offsets.float(), target_offsets, reduction="none").sum(dim=2)
    surprise = F.cross_entropy(
        logits.flatten(0, 1).float(), target_labels.flatten(), reduction="none"
    ).view_as(matched)
    hardest_first = surprise.masked_fill(matched, 0).sort(descending=True).values
    ranks = torch.arange(matched.shape[1], device=matched.device)
    mined = ranks < NEGATIVES_PER_MATCH * matches[:, None]
    box_loss = (misplacement * matched).sum(dim=1)
    class_loss = (surprise * matched + hardest_first * mined).sum(dim=1)
    return (box_loss / matches).mean(), (class_loss / matches).mean()


def _overlaps(boxes: Tensor, defaults: Tensor) -> Tensor:
    """Intersection over union: images × objects × default boxes."""
    left, top, right, bottom = boxes[:, :, None].unbind(-1)
    default_left, default_top, default_right, default_bottom = defaults.unbind(-1)
    width = torch.minimum(right, default_right) - torch.maximum(left, default_left)
    height = torch.minimum(bottom, default_bottom) - torch.maximum(top, default_top)
    shared = width.clamp_(min=0) * height.clamp_(min=0)
    default_area = (default_right - default_left) * (default_bottom - default_top)
    return shared / ((right - left) * (bottom - top) + default_area - shared)


def _center_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    first, last = boxes[..., :2], boxes[..., 2:]
    return (first + last) / 2, last - first
