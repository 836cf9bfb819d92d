import ast
import json
import subprocess
import sys

import numpy as np
import pytest

from trainrate import hooks
from trainrate.hooks.sizes import size_by_shape

UNCOUNTED = ("without_loader", "a_loader_for_validation_only", "cycled", "shapes_that_say_nothing")


@pytest.fixture(scope="module")
def counted():
    return json.loads(subprocess.check_output([sys.executable, "-m", "tests.measure.loops"]))


def column(counted, loop, field):
    return [report[field] for report in counted["loops"][loop]["reports"]]


def test_each_step_of_each_loop_counts_the_samples_that_it_trained_on(counted):
    trained = {name: loop["trained"] for name, loop in counted["loops"].items()}
    assert trained["short_last_batches"] == [4, 4, 2] * 3
    names = [name for name in trained if name not in UNCOUNTED]
    assert {n: column(counted, n, "samples") for n in names} == {n: trained[n] for n in names}
    assert not any(any(column(counted, name, "uncounted")) for name in names)


def test_what_cannot_be_counted_is_told_and_not_guessed(counted):
    assert set(column(counted, "without_loader", "uncounted")) == {"no_loader"}
    assert set(column(counted, "a_loader_for_validation_only", "uncounted")) == {"no_loader"}
    assert set(column(counted, "shapes_that_say_nothing", "uncounted")) == {"unknown_size"}
    assert column(counted, "cycled", "steps_without_batch") == [0, 0, 0, 1, 2, 3, 4, 5]
    assert all(column(counted, "batches_from_the_dataset", "by_shape"))
    assert not any(column(counted, "batches_from_the_sampler", "by_shape"))


def test_only_the_training_threads_wait_for_training_data_is_data_wait(counted):
    assert min(column(counted, "slow_samples", "data_wait")) >= 0.02
    assert not any(column(counted, "fetching_in_another_thread", "data_wait"))
    validating = "validation samples=10 eval_mode=True no_grad=True iter most=None"
    seconds = column(counted, validating, "validation")
    assert [each >= 0.006 for each in seconds] == [step in (3, 6) for step in range(9)]


def test_a_step_has_no_sync_and_a_window_has_one(counted):
    assert counted["syncs"] == [0, 10, 20]


@pytest.mark.parametrize(
    ("shapes", "size"),
    [
        ([(8, 3, 32, 32), (8,)], 8),
        ([(8, 20), (8, 1)], 8),
        ([(35, 8), (35, 8)], None),  # either could be the sequence
        ([(35, 8), (8,)], None),
        ([(3, 32, 32), ()], None),
        ([(8, 20)], None),
    ],
)
def test_a_shape_gives_a_size_only_if_it_leaves_no_doubt(shapes, size):
    first, *others = map(np.zeros, shapes)
    assert size_by_shape({"inputs": first, "rest": [others, "text"]}) == size


@pytest.mark.parametrize("path", sorted(hooks.FOLDER.glob("*.py")), ids=lambda path: path.name)
def test_the_hooks_need_only_an_old_python_and_torch(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "torch"}
