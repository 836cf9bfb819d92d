from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from benchmarks.tutorials import loader

TARGET = 1.0
PRESET = "standard"
# The smallest batch for which torch, on one thread, picks the kernels that it picks for 64.
BATCH_SIZE = 16
# A step of the standard ResNet-101 on 64 images would take one core most of a minute.
PARAMS: dict[str, object] = {
    "model": "resnet50",
    "batch_size": BATCH_SIZE,
    "lr": 0.01,
    "workers": 0,
}

make_data = loader.make_data


def steps(data: Path) -> Iterator[int]:
    from torchvision import models

    batches = loader.imagenet_loader(data, BATCH_SIZE)
    model = models.resnet50(num_classes=len(list((data / "train").iterdir())))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    total_loss = 0.0
    while True:
        for images, labels in batches:
            loss = criterion(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
            yield len(images)
