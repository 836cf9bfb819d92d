"""Many training loops under the real hooks, in one process. It prints what each step counted.

Each loop returns the samples that it trained on in each of its steps.
"""

import itertools
import json
import queue
import threading
import time
from collections import UserDict
from contextlib import nullcontext, suppress

import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset

from trainrate.hooks import patches, steps
from trainrate.hooks.channel import Answer, Report

LOOPS = {}


def loop(function):
    LOOPS[function.__name__] = function


class Training:
    def __init__(self, optimizer=torch.optim.SGD):
        self.model = nn.Linear(3, 1)
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)
        self.samples, self.steps = 0, []

    def backward(self, inputs):
        self.samples += len(inputs)
        self.model(inputs).sum().backward()

    def step(self, inputs=None):
        if inputs is not None:
            self.backward(inputs)
        self.optimizer.step()
        self.end_step()

    def end_step(self):
        self.steps.append(self.samples)
        self.samples = 0

    def on(self, batches, inputs=lambda batch: batch[0]):
        for batch in batches:
            self.step(inputs(batch))
        return self.steps


def rows(count=10):
    return TensorDataset(torch.ones(count, 3), torch.ones(count))


def loader(count=10, batch_size=4, **options):
    return DataLoader(rows(count), batch_size, **options)


def thrice(batches):
    return itertools.chain(batches, batches, batches)


class Stream(IterableDataset):
    def __init__(self, elements):
        self.elements = elements

    def __iter__(self):
        return iter(self.elements)


def one_ahead(batches):
    """As Accelerate's loader."""
    iterator = iter(batches)
    current = next(iterator)
    for following in iterator:
        yield current
        current = following
    yield current


@loop
def short_last_batches():
    return Training().on(thrice(loader()))


@loop
def persistent_workers_and_an_epoch_left_early():
    batches = loader(22, num_workers=2, persistent_workers=True)
    return Training().on(itertools.chain(itertools.islice(batches, 2), batches))


@loop
def iterable_dataset_with_a_short_batch_from_each_worker():
    return Training().on(DataLoader(Stream(list(rows())), 4, num_workers=2))


@loop
def iterable_dataset_in_the_main_process():
    return Training().on(thrice(DataLoader(Stream(list(rows())), 4)))


@loop
def sequence_first_in_a_mapping():
    def collate(samples):
        return UserDict(ids=torch.stack([inputs for inputs, _ in samples], dim=1))

    return Training().on(loader(collate_fn=collate), lambda batch: batch["ids"].T)


@loop
def batch_sampler():
    return Training().on(DataLoader(rows(), batch_sampler=[[0], [1, 2, 3], [4, 5]]))


@loop
def batches_from_the_sampler():
    return Training().on(DataLoader(rows(), None, sampler=BatchSampler(range(10), 4, False)))


@loop
def batches_from_the_dataset():
    return Training().on(DataLoader(Stream(list(loader())), None))


@loop
def loader_within_a_dataset():
    return Training().on(DataLoader(Stream(loader()), None))


@loop
def zipped():
    pairs = zip(loader(12), loader(40, 5), strict=False)
    return Training().on(pairs, lambda pair: torch.cat([pair[0][0], pair[1][0]]))


@loop
def a_new_iterator_for_each_step():
    batches = loader()
    return Training().on(next(iter(batches)) for _ in range(4))


@loop
def fetching_ahead():
    return Training().on(itertools.chain(one_ahead(loader()), one_ahead(loader())))


@loop
def accumulation_across_tiny_epochs():
    training = Training()
    for number, (inputs, _) in enumerate(thrice(loader(6)), 1):
        training.backward(inputs)
        if number % 3 == 0:
            training.step()
    return training.steps


def with_validation(samples, *, eval_mode, no_grad, wrap=iter, most=None):
    training, batches, validation = Training(), loader(samples), loader(21, 7)
    for _ in range(3):
        training.model.train()
        training.on(wrap(batches))
        training.model.train(not eval_mode)
        with torch.no_grad() if no_grad else nullcontext():
            for inputs, _ in itertools.islice(wrap(validation), most):
                training.model(inputs)
                time.sleep(0.002)
    return training.steps


for samples, eval_mode, no_grad, wrap, most in itertools.product(
    (4, 10), (False, True), (False, True), (iter, one_ahead), (None, 2)
):
    # Two epochs that were both read to their end before any backward pass look alike.
    if eval_mode or no_grad or (samples, wrap) != (4, one_ahead):
        name = f"validation {samples=} {eval_mode=} {no_grad=} {wrap.__name__} {most=}"
        options = {"eval_mode": eval_mode, "no_grad": no_grad, "wrap": wrap, "most": most}
        LOOPS[name] = lambda samples=samples, options=options: with_validation(samples, **options)


@loop
def validation_between_a_batch_and_its_backward_pass():
    training, validation = Training(), loader(21, 7)
    for inputs, _ in thrice(loader()):
        list(validation)
        training.step(inputs)
    return training.steps


@loop
def evaluation_on_the_training_iterator():
    training, batches = Training(), iter(loader(100))
    for _ in range(4):
        training.step(next(batches)[0])
        with torch.no_grad():
            next(batches)
    return training.steps


@loop
def evaluation_on_the_training_loader():
    training, batches = Training(), loader()
    for _ in range(3):
        training.on(batches)
        list(batches)
    return training.steps


@loop
def second_optimizer_on_every_other_batch():
    training, generator = Training(), Training()
    for number, (inputs, _) in enumerate(thrice(loader())):
        training.step(inputs)
        if number % 2 == 0:
            generator.step(torch.ones(1, 3))
    return training.steps


@loop
def a_new_optimizer_for_each_step():
    training = Training()
    for inputs, _ in loader():
        training.optimizer = torch.optim.SGD(training.model.parameters(), lr=0.01)
        training.step(inputs)
    return training.steps


@loop
def closure():
    training = Training(torch.optim.LBFGS)
    for inputs, _ in loader():

        def evaluate(inputs=inputs):
            training.optimizer.zero_grad()
            (loss := training.model(inputs).square().mean()).backward()
            return loss

        training.optimizer.step(evaluate)
        training.steps.append(len(inputs))
    return training.steps


@loop
def nested_optimizers():
    class Derived(torch.optim.SGD):
        def step(self):
            super().step()

    class Wrapper(torch.optim.Optimizer):
        def __init__(self, parameters, lr):
            self.inner = Derived(parameters, lr)
            super().__init__(self.inner.param_groups, {})

        def step(self):
            self.inner.step()
            self.inner.step()

    return Training(Wrapper).on(loader())


@loop
def an_exception_in_a_step():
    training = Training()
    with suppress(ZeroDivisionError):
        training.optimizer.step(lambda: 1 / 0)
    return training.on(loader())


@loop
def steps_that_the_scaler_skips():
    training, scaler = Training(), torch.amp.GradScaler("cpu")
    for factor, (inputs, _) in zip(itertools.cycle([1, torch.inf]), thrice(loader())):
        training.optimizer.zero_grad()
        scaler.scale(training.model(inputs).sum() * factor).backward()
        scaler.step(training.optimizer)
        scaler.update()
        training.steps.append(len(inputs))
    assert scaler.get_scale() < 2**16
    return training.steps


@loop
def fetching_in_another_thread():
    wanted, fetched = queue.Queue(), queue.Queue()

    def fetch():
        batches = iter(loader())
        while wanted.get():
            fetched.put(next(batches))

    threading.Thread(target=fetch).start()
    trained = Training().on(wanted.put(True) or fetched.get() for _ in range(3))
    wanted.put(False)
    return trained


@loop
def slow_samples():
    def slow(samples):
        time.sleep(0.02)
        return torch.utils.data.default_collate(samples)

    return Training().on(loader(collate_fn=slow))


@loop
def without_loader():
    return Training().on([rows().tensors] * 3)


@loop
def a_loader_for_validation_only():
    training, validation = Training(), loader()
    for _ in range(3):
        list(validation)
        training.step(torch.ones(5, 3))
    return training.steps


@loop
def cycled():
    return Training().on(itertools.islice(itertools.cycle(loader()), 8))


@loop
def shapes_that_say_nothing():
    return Training().on(DataLoader(Stream([(torch.ones(5, 3), torch.ones(5, 3))] * 2), None))


class Command:
    """Stands at the other end of the channel, and asks for windows of so many steps."""

    steps, reports = 1, ()

    def send(self, message):
        if isinstance(message, Report):
            Command.reports += (vars(message),)

    def receive(self):
        return Answer("measure", steps=Command.steps)

    def close(self):
        pass


def syncs_by_step(hooked):
    """With a device that only counts its syncs, and every read of a tensor's value."""
    syncs = []

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__"):
                syncs.append(len(training.steps))
            return function(*args, **(kwargs or {}))

    hooked.reset()
    Command.steps, training = 10, Training()
    steps._accelerators = lambda optimizer: [torch.device("mps")]
    torch.mps.synchronize = lambda: syncs.append(len(training.steps))
    batches = iter(loader(100))
    with Reads():
        training.on(batches)
    return syncs


def main():
    steps.Channel = Command
    hooked, found = patches.install(), {}
    for name, run in LOOPS.items():
        hooked.reset()
        Command.reports = ()
        found[name] = {"trained": run(), "reports": Command.reports}
    print(json.dumps({"loops": found, "syncs": syncs_by_step(hooked)}))


if __name__ == "__main__":
    main()
