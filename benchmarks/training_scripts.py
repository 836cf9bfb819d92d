"""Training scripts in the usual styles, which know nothing of trainrate and log their own steps.

    python benchmarks/training_scripts.py STYLE LOG_FOLDER [SECONDS_A_BATCH]

Each rank writes `[[time, samples], ...]`, an entry for each of its steps. A forward pass sleeps, so
that the scripts leave the cores to the one who measures.
"""

import atexit
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

# Every epoch ends with a short batch.
SAMPLES, BATCH_SIZE, FEATURES = 1000, 32, 8
EPOCHS = 10**6
SECONDS = float(sys.argv[3]) if sys.argv[3:] else 0.005


class Log:
    def __init__(self) -> None:
        self.samples = 0
        self.steps: list[tuple[float, int]] = []

    def end_step(self) -> None:
        self.steps.append((time.monotonic(), self.samples))
        self.samples = 0

    def save(self) -> None:
        Path(sys.argv[2], f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(self.steps))


LOG = Log()


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(FEATURES, 1)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        if self.training:
            LOG.samples += len(inputs)
            time.sleep(SECONDS)
        return {"loss": nn.functional.mse_loss(self.layer(inputs), labels)}


def dataset(samples: int = SAMPLES) -> TensorDataset:
    return TensorDataset(torch.randn(samples, FEATURES), torch.randn(samples, 1))


def epochs(loader: Any) -> Iterator[Any]:
    for _ in range(EPOCHS):
        yield from loader


def plain() -> None:
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(dataset(), BATCH_SIZE, shuffle=True, num_workers=1, persistent_workers=True)
    validation = DataLoader(dataset(200), 50)
    for _ in range(EPOCHS):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            model(*batch)["loss"].backward()
            optimizer.step()
            LOG.end_step()
        model.eval()
        with torch.no_grad():
            for batch in validation:
                model(*batch)


def accumulation() -> None:
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    for number, batch in enumerate(epochs(DataLoader(dataset(), BATCH_SIZE)), 1):
        model(*batch)["loss"].backward()
        if number % 3 == 0:
            optimizer.step()
            LOG.end_step()
            optimizer.zero_grad()


def two_optimizers() -> None:
    """As in a Wasserstein GAN, whose generator steps on every third batch."""
    critic, generator = Net(), nn.Linear(FEATURES, FEATURES)
    for_critic, for_generator = (torch.optim.Adam(m.parameters()) for m in (critic, generator))
    for number, (real, labels) in enumerate(epochs(DataLoader(dataset(), BATCH_SIZE))):
        for_critic.zero_grad()
        critic(real, labels)["loss"].backward()
        for_critic.step()
        LOG.end_step()
        if number % 3 == 0:
            for_generator.zero_grad()
            critic.layer(generator(torch.randn_like(real))).mean().backward()
            for_generator.step()


def compiled() -> None:
    """The whole step, so that torch.compile meets the backward pass and the optimizer."""
    layer = nn.Linear(FEATURES, 1)
    optimizer = torch.optim.AdamW(layer.parameters())

    @torch.compile(backend="aot_eager")
    def step(inputs: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(layer(inputs), labels).backward()
        optimizer.step()

    for inputs, labels in epochs(DataLoader(dataset(), BATCH_SIZE, drop_last=True)):
        LOG.samples += len(inputs)
        time.sleep(SECONDS)
        step(inputs, labels)
        LOG.end_step()


def trainer() -> None:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Logger(TrainerCallback):
        def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
            LOG.end_step()

    rows: Any = [{"inputs": inputs, "labels": labels} for inputs, labels in iter(dataset())]
    arguments = TrainingArguments(
        str(Path(sys.argv[2], "trainer")),
        per_device_train_batch_size=BATCH_SIZE,
        gradient_accumulation_steps=3,
        num_train_epochs=EPOCHS,
        eval_strategy="steps",
        eval_steps=25,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(Net(), arguments, None, rows, rows[:40], callbacks=[Logger()]).train()


def lightning() -> None:
    from lightning.pytorch import LightningModule, Trainer

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = Net()

        def training_step(self, batch: Any) -> Any:
            return self.net(*batch)

        validation_step = training_step

        def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
            super().optimizer_step(*args, **kwargs)
            LOG.end_step()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Module(), DataLoader(dataset(), BATCH_SIZE), DataLoader(dataset(200), 50))


def accelerate() -> None:
    from accelerate import Accelerator  # type: ignore[import-untyped]

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    net = Net()
    model, optimizer, loader, validation = accelerator.prepare(
        net,
        torch.optim.AdamW(net.parameters()),
        DataLoader(dataset(), BATCH_SIZE),
        DataLoader(dataset(200), 50),
    )
    for _ in range(EPOCHS):
        model.train()
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(*batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                LOG.end_step()
        model.eval()
        for batch in validation:
            with torch.no_grad():
                model(*batch)


def torchrun() -> None:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data = dataset()
    for batch in epochs(DataLoader(data, BATCH_SIZE, sampler=DistributedSampler(data))):
        optimizer.zero_grad()
        model(*batch)["loss"].backward()
        optimizer.step()
        LOG.end_step()


def no_loader() -> None:
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in itertools.repeat(dataset(BATCH_SIZE).tensors):
        optimizer.zero_grad()
        model(*batch)["loss"].backward()
        optimizer.step()
        LOG.end_step()


if __name__ == "__main__":
    atexit.register(LOG.save)
    globals()[sys.argv[1]]()
    print("The loop has ended.")
