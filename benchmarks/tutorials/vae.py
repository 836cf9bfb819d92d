import gzip
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

TARGET = 2.5
PRESET = "standard"
PARAMS: dict[str, object] = {}
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def make_data(folder: Path) -> Path:
    """Debian's Fashion-MNIST, laid out as torchvision expects."""
    raw = folder / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for packed in FASHION_MNIST.iterdir():
        with gzip.open(packed) as source, (raw / packed.stem).open("wb") as target:
            shutil.copyfileobj(source, target)
    return folder


def steps(data: Path) -> Iterator[int]:
    from torchvision import datasets, transforms

    dataset = datasets.FashionMNIST(data, transform=transforms.ToTensor())
    encoder = nn.Sequential(nn.Linear(784, 400), nn.ReLU())
    to_mean, to_log_variance = nn.Linear(400, 20), nn.Linear(400, 20)
    decoder = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())
    parts = nn.ModuleList([encoder, to_mean, to_log_variance, decoder])
    optimizer = torch.optim.Adam(parts.parameters(), lr=1e-3)
    total_loss = 0.0
    while True:
        for images, _ in DataLoader(dataset, batch_size=128, shuffle=True):
            pixels = images.view(-1, 784)
            hidden = encoder(pixels)
            mean, log_variance = to_mean(hidden), to_log_variance(hidden)
            code = mean + torch.randn_like(mean) * torch.exp(log_variance / 2)
            loss = F.binary_cross_entropy(decoder(code), pixels, reduction="sum")
            loss = loss + (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
            yield len(images)
