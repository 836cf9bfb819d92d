import itertools

from trainrate.timing.limits import Limits
from trainrate.timing.timer import Timer


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def measure(steps, merge=None, **limits):
    """The result of steps of (items, seconds) on a fake clock."""
    clock = Clock()
    timer = Timer(Limits(**limits), clock=clock, merge=merge)
    for items, seconds in steps:
        clock.now += seconds
        if timer.add_step(items):
            timer.close_window()
            if timer.progress >= 1:
                break
    if timer.has_open_steps:
        timer.close_window()
    return timer.result()


def stalling(every, seconds):
    return ((32, 0.1 + (seconds if n % every == 0 else 0)) for n in itertools.count(1))


def paced(length_at):
    """Steps of 32 items, whose length is a function of the time so far."""
    elapsed = 0.0
    while True:
        length = length_at(elapsed)
        elapsed += length
        yield 32, length
