"""The detector: six stages, each of which ends in a feature map with a head of its own."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.ssd import SSDHead
from torchvision.models.resnet import BasicBlock
from torchvision.ops import Conv2dNormActivation

from trainrate_services.workloads._shared.renamed_keys import accept_old_keys

from .boxes import ANCHOR_GENERATOR
from .spec import Params

PIXEL_MEAN, PIXEL_STD = 114.0, 58.0
OLD_KEYS = {
    "box_heads": "head.regression_head.module_list",
    "class_heads": "head.classification_head.module_list",
}

conv_relu = partial(Conv2dNormActivation, norm_layer=None)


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
        channels = [stage.channels for stage in stages]
        self.head = SSDHead(channels, ANCHOR_GENERATOR.num_anchors_per_location(), classes + 1)
        accept_old_keys(self, OLD_KEYS)
        for module in self.stages.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        for module in self.head.modules():
            if isinstance(module, nn.Conv2d):
                # SSDHead's Xavier weights are too large for a backbone that is not pretrained.
                module.reset_parameters()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """From pixels of 0 to 255 to the offsets and the class logits of every anchor."""
        features = (pixels - PIXEL_MEAN) / PIXEL_STD
        maps = []
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        maps[0] = self.first_map_norm(maps[0])
        outputs = self.head(maps)
        return outputs["bbox_regression"], outputs["cls_logits"]


class L2Norm(nn.Module):
    """L2-normalizes conv4_3 over its channels, with a learned scale, as in the paper."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float()) * self.scale[:, None, None]


def resnet34_stages(width: int, image_size: int) -> list[Stage]:
    """ResNet-34 of any width, without layer4 and with no stride in layer3: 38×38 from 300."""
    backbone = nn.Sequential(*Conv2dNormActivation(3, width, 7, 2), nn.MaxPool2d(3, 2, padding=1))
    backbone.extend(BasicBlock(width, width) for _ in range(3))
    for outputs, stride, blocks in ((2 * width, 2, 4), (4 * width, 1, 6)):
        shortcut = nn.Sequential(
            # Subsamples separately, as oneDNN's strided 1×1 convolution crashes on few channels.
            nn.AvgPool2d(1, stride) if stride > 1 else nn.Identity(),
            nn.Conv2d(outputs // 2, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        backbone.append(BasicBlock(outputs // 2, outputs, stride, shortcut))
        backbone.extend(BasicBlock(outputs, outputs) for _ in range(blocks - 1))
    first = Stage(backbone, 4 * width, math.ceil(image_size / 8))
    return with_extras([first], [8 * width, 8 * width, 4 * width, 4 * width, 4 * width])


def vgg16_stages(width: int, image_size: int) -> list[Stage]:
    """VGG-16 up to conv4_3, then up to fc7, with fc6 and fc7 as convolutions."""

    def convolutions(inputs: int, outputs: int, count: int) -> list[nn.Module]:
        widths = [inputs] + [outputs] * (count - 1)
        return [conv_relu(before, outputs) for before in widths]

    to_conv4 = nn.Sequential(*convolutions(3, width, 2))
    for inputs, count in ((width, 2), (2 * width, 3), (4 * width, 3)):
        to_conv4.extend([nn.MaxPool2d(2, ceil_mode=True), *convolutions(inputs, 2 * inputs, count)])
    to_fc7 = nn.Sequential(
        nn.MaxPool2d(2, ceil_mode=True),
        *convolutions(8 * width, 8 * width, 3),
        nn.MaxPool2d(3, stride=1, padding=1),
        conv_relu(8 * width, 16 * width, dilation=6),
        conv_relu(16 * width, 16 * width, 1),
    )
    stages = [
        Stage(to_conv4, 8 * width, math.ceil(image_size / 8)),
        Stage(to_fc7, 16 * width, math.ceil(image_size / 16)),
    ]
    return with_extras(stages, [8 * width, 4 * width, 4 * width, 4 * width])


def with_extras(stages: list[Stage], widths: list[int]) -> list[Stage]:
    """Add the extra feature layers. From 300 pixels, the last four maps are 10, 5, 3 and 1 wide."""
    for number, width in enumerate(widths):
        before = stages[-1]
        # The last two are unpadded instead of strided, if their input is large enough.
        unpadded = number >= len(widths) - 2 and before.side >= 3
        # On one pixel a stride changes nothing, and with it oneDNN's bf16 gradient is garbage.
        stride, padding = (1, 0) if unpadded else (min(2, before.side), 1)
        layers = nn.Sequential(
            conv_relu(before.channels, width // 2, 1),
            conv_relu(width // 2, width, 3, stride, padding),
        )
        side = before.side - 2 if unpadded else math.ceil(before.side / 2)
        stages = [*stages, Stage(layers, width, side)]
    return stages
