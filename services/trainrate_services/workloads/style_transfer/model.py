"""The network that paints, and the frozen VGG-16 that judges its work."""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from trainrate.data.files import open_bytes
from trainrate.errors import BadData

#: The widths of VGG-16's convolutions up to relu4_3. A pooling layer lies between the stages.
VGG_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))
CONTENT_STAGE = 1
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")


def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        convolution(inputs, outputs, kernel, stride),
        nn.InstanceNorm2d(outputs, affine=True),
        nn.ReLU(),
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            layer(width, width), convolution(width, width), nn.InstanceNorm2d(width, affine=True)
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.body(features)
        return features + change


def transformer_net() -> nn.Module:
    """Takes and gives RGB images with values from 0 to 1."""
    return nn.Sequential(
        layer(3, 32, kernel=9),
        layer(32, 64, stride=2),
        layer(64, 128, stride=2),
        *(Residual(128) for _ in range(5)),
        nn.Upsample(scale_factor=2),
        layer(128, 64),
        nn.Upsample(scale_factor=2),
        layer(64, 32),
        convolution(32, 3, kernel=9),
    )


class Vgg(nn.Module):
    """Frozen, and with its weights named as torchvision names them."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        self.stage_ends: list[int] = []
        inputs = 3
        for widths in VGG_STAGES:
            if self.stage_ends:
                self.features.append(nn.MaxPool2d(2))
            for width in widths:
                step = nn.Conv2d(inputs, width, 3, padding=1)
                # With torch's default the signal fades, and a random VGG's last stages see nothing.
                nn.init.kaiming_uniform_(step.weight, nonlinearity="relu")
                self.features.extend([step, nn.ReLU(inplace=True)])
                inputs = width
            self.stage_ends.append(len(self.features) - 1)
        for name, values in (("mean", IMAGENET_MEAN), ("deviation", IMAGENET_DEVIATION)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.requires_grad_(False)

    def forward(self, images: Tensor, stages: int = len(VGG_STAGES)) -> list[Tensor]:
        """The features at the end of each of the first `stages` stages."""
        features = (images - self.mean) / self.deviation
        found = []
        for index, step in enumerate(self.features):
            features = step(features)
            if index in self.stage_ends:
                found.append(features)
                if len(found) == stages:
                    break
        return found

    def load(self, path: Path) -> None:
        weights = read_weights(path)
        for name, parameter in self.named_parameters():
            tensor = weights.get(name)
            if not isinstance(tensor, Tensor) or tensor.shape != parameter.shape:
                raise BadData(
                    path,
                    f"has no {name} of shape {list(parameter.shape)}. "
                    "Use the weights of torchvision's vgg16, without batch normalisation.",
                )
            parameter.copy_(tensor)


class PerceptualLoss(nn.Module):
    def __init__(self, vgg: Vgg, style: Tensor) -> None:
        super().__init__()
        self.vgg = vgg
        self.style_grams = nn.ParameterList(
            nn.Parameter(gram(features), requires_grad=False) for features in vgg(style[None])
        )

    def forward(self, paintings: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
        """The content loss and the style loss, both unweighted."""
        painted = self.vgg(paintings)
        content = F.mse_loss(painted[CONTENT_STAGE], self.vgg(photos, CONTENT_STAGE + 1)[-1])
        styles = [
            F.mse_loss(gram(features), target.expand(len(features), -1, -1))
            for features, target in zip(painted, self.style_grams, strict=True)
        ]
        return content, torch.stack(styles).sum()


def gram(features: Tensor) -> Tensor:
    """How the channels of each image vary together, over channels × height × width."""
    # Dividing before the product keeps its sums within the range of fp16.
    rows = features.flatten(2) / math.sqrt(math.prod(features.shape[1:]))
    return rows @ rows.mT


def read_weights(path: Path) -> Mapping[str, object]:
    """A safetensors file, or a torch file of nothing but tensors: no code in it can run."""
    with open_bytes(path, unpack=False) as stream:
        # Safetensors begins with the length of its header in eight bytes, then that JSON object.
        is_safetensors = stream.read(9).endswith(b"\0{")
    try:
        weights = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception:  # torch's reader meets a damaged file with errors of any kind
        weights = None
    if not isinstance(weights, dict):
        raise BadData(
            path,
            "is damaged, or holds more than named tensors. "
            "Use a safetensors file or a saved state_dict().",
        )
    return weights
