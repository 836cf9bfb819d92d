"""A step with every kind of host sync, each on a line that ends in `# sync`."""

import io
from pathlib import Path

import torch
from torch import nn


def make_step(device):
    model = nn.Linear(4, 3).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(8, 4, device=device), torch.arange(8, device=device) % 3
    backend = getattr(torch, torch.device(device).type)

    def forward():
        return model(inputs)

    def step():
        outputs = forward()
        loss = nn.functional.cross_entropy(outputs, labels)
        nn.functional.one_hot(labels, 3)  # reads values only on a CPU
        torch.where(outputs > 0, outputs, 0)
        outputs.detach().to(device)
        loss.item()  # sync
        forward().sum().item()  # sync
        outputs.detach().cpu().numpy()  # sync
        labels.tolist()  # sync
        float(loss.detach())  # sync
        if loss > 0:  # sync
            print(loss, file=io.StringIO())  # sync
        f"{loss:.3f}"  # sync
        labels.nonzero()  # sync
        outputs[labels > 0]  # sync
        torch.where(labels > 0)  # sync
        labels.unique()  # sync
        backend.synchronize()  # sync
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    return step


def expected():
    lines = Path(__file__).read_text().splitlines()
    return {line.strip() for line in lines if line.endswith("# sync")}
