"""The detector: six stages, each of which ends in a feature map with a head of its own."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock

from .boxes import BOXES_PER_CELL
from .spec import Params

PIXEL_MEAN, PIXEL_DEVIATION = 114.0, 58.0


@dataclass(frozen=True)
class Stage:
    layers: nn.Module
    #: Of the feature map that it gives.
    channels: int
    side: int


class Detector(nn.Module):
    def __init__(self, params: Params, classes: int) -> None:
        """`classes` does not count the background."""
        super().__init__()
        is_vgg = params.backbone == "vgg16"
        build = vgg16_stages if is_vgg else resnet34_stages
        stages = build(params.hidden_size, params.image_size)
        self.sides = [stage.side for stage in stages]
        self.stages = nn.ModuleList(stage.layers for stage in stages)
        self.first_map_norm = L2Norm(stages[0].channels) if is_vgg else nn.Identity()
        self.box_heads = heads(stages, 4)
        self.class_heads = heads(stages, classes + 1)
        for part in self.stages.modules():
            if isinstance(part, nn.Conv2d):
                nn.init.kaiming_normal_(part.weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """From pixels of 0 to 255 to the offsets and the class logits of every default box."""
        features = (pixels - PIXEL_MEAN) / PIXEL_DEVIATION
        maps = []
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        maps[0] = self.first_map_norm(maps[0])
        return predict(self.box_heads, maps), predict(self.class_heads, maps)


class L2Norm(nn.Module):
    """Gives the features at each place a learned length, as VGG has no other normalisation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float()) * self.scale[:, None, None]


def heads(stages: list[Stage], outputs: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Conv2d(stage.channels, boxes * outputs, 3, padding=1)
        for stage, boxes in zip(stages, BOXES_PER_CELL, strict=True)
    )


def predict(heads: nn.ModuleList, maps: list[Tensor]) -> Tensor:
    """Images × default boxes × outputs."""
    by_map = [
        head(features).permute(0, 2, 3, 1).unflatten(3, (boxes, -1)).flatten(1, 3)
        for head, features, boxes in zip(heads, maps, BOXES_PER_CELL, strict=True)
    ]
    return torch.cat(by_map, dim=1)


def resnet34_stages(width: int, image_size: int) -> list[Stage]:
    """ResNet-34 without its last group, and with no stride in the third: 38×38 from 300."""
    trunk = nn.Sequential(
        nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, stride=2, padding=1),
    )
    trunk.extend(BasicBlock(width, width) for _ in range(3))
    for outputs, stride, blocks in ((2 * width, 2, 4), (4 * width, 1, 6)):
        shortcut = nn.Sequential(
            # The stride stands apart: oneDNN's strided 1×1 convolution crashes on few channels.
            nn.AvgPool2d(1, stride) if stride > 1 else nn.Identity(),
            nn.Conv2d(outputs // 2, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        trunk.append(BasicBlock(outputs // 2, outputs, stride, shortcut))
        trunk.extend(BasicBlock(outputs, outputs) for _ in range(blocks - 1))
    first = Stage(trunk, 4 * width, math.ceil(image_size / 8))
    return with_extras([first], [8 * width, 8 * width, 4 * width, 4 * width, 4 * width])


def vgg16_stages(width: int, image_size: int) -> list[Stage]:
    """VGG-16 up to conv4_3, then on through its two dense layers, recast as convolutions."""

    def convolutions(inputs: int, outputs: int, count: int) -> list[nn.Module]:
        widths = [inputs] + [outputs] * (count - 1)
        return [activated(nn.Conv2d(before, outputs, 3, padding=1)) for before in widths]

    to_conv4 = nn.Sequential(*convolutions(3, width, 2))
    for inputs, count in ((width, 2), (2 * width, 3), (4 * width, 3)):
        to_conv4.extend([nn.MaxPool2d(2, ceil_mode=True), *convolutions(inputs, 2 * inputs, count)])
    to_fc7 = nn.Sequential(
        nn.MaxPool2d(2, ceil_mode=True),
        *convolutions(8 * width, 8 * width, 3),
        nn.MaxPool2d(3, stride=1, padding=1),
        activated(nn.Conv2d(8 * width, 16 * width, 3, padding=6, dilation=6)),
        activated(nn.Conv2d(16 * width, 16 * width, 1)),
    )
    stages = [
        Stage(to_conv4, 8 * width, math.ceil(image_size / 8)),
        Stage(to_fc7, 16 * width, math.ceil(image_size / 16)),
    ]
    return with_extras(stages, [8 * width, 4 * width, 4 * width, 4 * width])


def with_extras(stages: list[Stage], widths: list[int]) -> list[Stage]:
    """Add a smaller map of each width. From 300 pixels, the last four are 10, 5, 3 and 1 wide."""
    for number, width in enumerate(widths):
        before = stages[-1]
        # The last two lose their border instead of being halved, if they have one to lose.
        trims = number >= len(widths) - 2 and before.side >= 3
        stride, padding = (1, 0) if trims else (2, 1)
        layers = nn.Sequential(
            activated(nn.Conv2d(before.channels, width // 2, 1)),
            activated(nn.Conv2d(width // 2, width, 3, stride, padding)),
        )
        side = before.side - 2 if trims else math.ceil(before.side / 2)
        stages = [*stages, Stage(layers, width, side)]
    return stages


def activated(convolution: nn.Conv2d) -> nn.Module:
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
