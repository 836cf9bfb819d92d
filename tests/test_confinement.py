"""A request names no code, and reads no file outside the roots."""

import json
import os
import pickle
from pathlib import Path

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from PIL import Image

from tests.datasets import test_coco
from tests.processes import REGRESSION, results_of, serve
from trainrate.errors import BadData
from trainrate.files import roots
from trainrate.files.reading import list_files, read_text
from trainrate.spec.spec import all_fields
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate_services.datasets.coco import read_coco
from trainrate_services.datasets.images import read_image
from trainrate_services.workloads import builtin_workload, workload_names
from trainrate_services.workloads._shared.pretrained import find_pretrained
from trainrate_services.workloads._shared.vgg import read_weights

#: Free text that is only ever compared with a dataset's own words.
PLAIN_TEXT = {"label_column", "positive_class", "source_language", "target_language"}
# Each name must be among the node's own interfaces; tests/fabric has that.
PLAIN_TEXT |= {"interfaces"}
CODE = ["os:getcwd", "this:CartPole-v1", "./folder", "../folder", "/folder/model.pt", "a/../../b"]


def parameters(*kinds):
    return [
        (workload, name)
        for workload in workload_names()
        for name, field in all_fields(builtin_workload(workload).spec).items()
        if field.kind in kinds
    ]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("place").resolve()
    for folder in ("data/inside", "data-private", "state/files"):
        (place / folder).mkdir(parents=True)
        (place / folder / "words.txt").write_text("some words\n" * 999)
    (place / "data/link").symlink_to(place / "data-private")
    return place


@pytest.fixture(scope="module")
def server(place):
    with serve("coordinator", place / "state", "--data-root", place / "data") as server:
        yield server


def plan(server, **request):
    request = ParseDict(request, CoordinatorServiceRunRequest(dry_run=True, devices=["cpu"]))
    return next(server.coordinator.Run(request)).plan


def refusal(server, **request):
    with pytest.raises(grpc.RpcError) as caught:
        plan(server, **request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, request
    return caught.value.details()


def test_a_workload_or_suite_is_only_ever_a_known_name(server):
    suite = Path(__file__).parents[1] / "services/trainrate_services/suites/quick"
    for name in (REGRESSION, "trainrate_services.workloads.vae", "../workloads/vae", "os:getcwd"):
        assert "Unknown workload" in refusal(server, workloads=[name])
        entry = {"workload": name, "name": "vae"}
        assert "Unknown workload" in refusal(server, custom_suite={"workloads": [entry]})
    for name in (str(suite), f"{suite}.yaml", "../suites/quick"):
        assert "Unknown suite" in refusal(server, suite=name)


def test_no_text_parameter_takes_a_module_or_a_path(server):
    """A new parameter of free text fails here until it is checked, or listed as plain."""
    texts = [pair for pair in parameters("string") if pair[1] not in PLAIN_TEXT]
    assert {name for _, name in texts} >= {"env", "hub_model"}
    for workload, name in texts:
        for value in CODE:
            assert name in refusal(server, workloads=[workload], params={name: value})
    for workload, name in parameters("choice"):
        assert "Unknown" in refusal(server, workloads=[workload], params={name: "os.getcwd"})


def test_every_path_of_every_workload_stays_within_the_roots(server, place):
    outside = ["../data-private/words.txt", "link/words.txt", str(place / "state/results.db")]
    readers = [(name, "data") for name in workload_names() if builtin_workload(name).spec.data]
    for number, (workload, name) in enumerate([*readers, *parameters("path")]):
        params = {name: outside[number % len(outside)]}
        words = refusal(server, workloads=[workload], preset="standard", params=params)
        assert "outside the data root" in words
    for inside in (place / "data/inside/words.txt", place / "state/files/words.txt"):
        named = os.path.relpath(inside, place / "data")
        (result,) = plan(server, workloads=["vae"], params={"checkpoint": named}).results
        assert result.params["checkpoint"] == str(inside)


def test_without_a_data_root_only_the_files_of_jobs_may_be_read(place, tmp_path):
    (tmp_path / "files").mkdir()
    with serve("coordinator", tmp_path, environment={"TRAINRATE_DATA_ROOT": ""}) as server:
        words = refusal(server, workloads=["vae"], options={"data": str(place / "data")})
        assert "--data-root" in words
        assert plan(server, workloads=["vae"], options={"data": str(tmp_path / "files")}).results


def test_a_job_does_not_follow_a_link_out_of_its_dataset(server, place):
    (place / "data/leaky").mkdir()
    (place / "data/leaky/train.txt").symlink_to(place / "data-private/words.txt")
    events = server.run(workloads=["word_lm"], options={"data": "leaky"})
    (result,) = results_of(events)
    assert result.failure.cause == "bad_data"
    assert "train.txt: leads outside the data root" in result.failure.message


@pytest.fixture
def root(tmp_path, monkeypatch):
    """This process is confined to it, and `root/../private` lies outside."""
    for name in ("root", "private"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (64, 48)).save(tmp_path / name / "a.png")
    monkeypatch.setattr(roots, "_roots", [])
    roots.confine_reading([tmp_path / "root"])
    return tmp_path / "root"


@pytest.mark.parametrize("target", ["../private", "../private/a.png", ".."])
def test_a_listing_follows_links_only_within_the_root(root, target):
    (root / "twin.png").symlink_to("a.png")
    assert [read_image(file).shape for file in list_files(root)] == [(3, 48, 64)] * 2
    (root / "out").symlink_to(target)
    with pytest.raises(BadData, match="out: leads outside"):
        list_files(root)


@pytest.mark.parametrize("absolute", [False, True])
def test_annotations_cannot_name_an_image_outside(root, absolute):
    document = test_coco.document()
    name = str(root.parent / "private/a.png") if absolute else "../../private/a.png"
    document["images"] = [image | {"file_name": name} for image in document["images"]]
    test_coco.write(root, document)
    with pytest.raises(BadData, match="leads outside"):
        read_image(read_coco(root).train[0].path)


def test_a_pretrained_models_files_cannot_lie_outside(root):
    (root / "config.json").write_text(json.dumps({}))
    (root / "model.safetensors").symlink_to("../private/a.png")
    with pytest.raises(BadData, match="leads outside"):
        find_pretrained(root, "").tensors()


def test_a_folder_that_the_job_filled_may_be_read(root):
    (note := root.parent / "private/note.txt").write_text("mine")
    with pytest.raises(BadData, match="leads outside"):
        read_text(note)
    roots.allow_reading(note.parent)
    assert read_text(note) == "mine"


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_pickled_weights_cannot_call_a_function(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "vgg.pth").write_bytes(pickle.dumps({"features.0.weight": Maker()}, protocol=2))
    with pytest.raises(BadData, match="more than named tensors"):
        read_weights(tmp_path / "vgg.pth")
    assert not (tmp_path / "made").exists()
