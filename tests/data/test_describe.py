import shutil
import sys

import pytest

from tests.support import fashion_mnist, sample
from trainrate.data.describe import FORMATS, describe
from trainrate.data.fingerprint import file_fingerprint
from trainrate.errors import BadData, UsageError
from trainrate_services.workloads import builtin_workload, workload_names

WORDS = "one two three four\n" * 20
RATINGS = "1,2,3.5,4\n1,3,3,5\n"


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def writable_copy(name, folder):
    source = sample(name)
    files = filter(lambda path: path.is_file(), source.rglob("*"))
    return make(folder, {file.relative_to(source): file.read_bytes() for file in files})


@pytest.mark.parametrize(
    ("name", "format_", "counts"),
    [
        ("BSR", "image_folder", {"train_images": 8, "held_out_images": 4}),
        ("flower_photos", "image_folder", {"train_images": 54, "held_out_images": 6, "classes": 5}),
        ("odd-images", "image_folder", {"train_images": 11, "held_out_images": 2, "classes": 2}),
        ("coco", "coco", {"train_boxes": 65, "held_out_boxes": 39, "images_without_boxes": 2}),
        ("coco/annotations/instances_train2017.json", "coco", {"crowd_boxes": 2, "classes": 80}),
        ("ml-latest-small", "movielens", {"ratings": 100_836, "users": 610, "movies": 9_724}),
        ("ml-udata-respelled/u.data", "movielens", {"ratings": 11_106}),
        ("movietweetings-10k", "movielens", {"ratings": 10_000}),
        ("multi30k", "parallel_text", {"train_pairs": 1_014, "held_out_pairs": 1_000}),
        ("multi30k/tok", "parallel_text", {"train_pairs": 912, "held_out_pairs": 102}),
        ("wikitext-2", "text", {"train_tokens": 217_646, "vocabulary": 18_328}),
    ],
)
def test_the_samples(name, format_, counts):
    found = describe(sample(name))
    assert (found.format.name, found.problems) == (format_, [])
    assert found.counts.items() >= counts.items()
    assert found.fingerprint == file_fingerprint(sample(name))


def test_idx():
    found = describe(fashion_mnist())
    assert found.format.name == "idx"
    assert list(found.counts.values()) == [60_000, 10_000, 10, 1, 28, 28]


def test_cifar(tmp_path):
    batch = b"".join(bytes([label]) + bytes(3072) for label in range(3))
    found = describe(make(tmp_path, {"data_batch_1.bin": 2 * batch, "test_batch.bin": batch}))
    assert found.format.name == "cifar10"
    assert list(found.counts.values()) == [6, 3, 3, 3, 32, 32]


@pytest.mark.parametrize(
    ("files", "format_"),
    [
        ({"export.csv": RATINGS}, "movielens"),
        ({"export.csv": "Title,User ID,Item ID,Rating\r\nUp,1,2,3\r\n"}, "movielens"),
        ({"train.txt": WORDS, "valid.txt": WORDS, "test.txt": WORDS, "logo.png": b""}, "text"),
        ({"book_one.txt": WORDS, "book_two.txt": WORDS, "meta.json": "{}"}, "text"),
        ({"notes.md": WORDS, "notes.py": WORDS}, "text"),
        ({"src-train.txt": WORDS, "tgt-train.txt": WORDS}, "parallel_text"),
        ({"news.en": WORDS, "news.fr": WORDS, "README": ""}, "parallel_text"),
    ],
)
def test_the_format_is_told_from_its_neighbours(tmp_path, files, format_):
    found = describe(make(tmp_path, files))
    assert (found.format.name, found.problems) == (format_, [])


@pytest.mark.parametrize(
    ("files", "format_", "problem"),
    [
        ({"train-images-idx3-ubyte": b"\0"}, "idx", "has no labels"),
        ({"data_batch_1": b"\0"}, "cifar10", "data_batch_1: is not a CIFAR-10 batch"),
        ({"instances_train.json": "{\n,"}, "coco", "instances_train.json, line 2"),
        ({"ratings.csv": RATINGS + "1,x,3,4\n"}, "movielens", "ratings.csv, line 3"),
        ({"a.en": WORDS, "a.de": WORDS + "more\n"}, "parallel_text", "a.de, line 21"),
        ({"a.txt": b"one\ncaf\xe9\n"}, "text", "a.txt, line 2"),
    ],
)
def test_a_broken_dataset_keeps_its_format(tmp_path, files, format_, problem):
    found = describe(make(tmp_path, files))
    assert (found.format.name, found.counts) == (format_, {})
    assert problem in found.problems[0]


@pytest.mark.parametrize(("name", "count"), [("flower_photos", 60), ("coco", 18)])
def test_every_broken_image_is_named(tmp_path, name, count):
    cut, empty, *_, page = sorted(writable_copy(name, tmp_path).rglob("*.jpg"))
    cut.write_bytes(cut.read_bytes()[:-2000])
    empty.write_bytes(b"")
    page.write_text("<html>Not found</html>")
    shown = []
    found = describe(tmp_path, lambda *now: shown.append(now))
    named = {problem.partition(": is not a readable image")[0] for problem in found.problems}
    assert named == {str(cut), str(empty), str(page)}
    assert found.counts["train_images"] + found.counts["held_out_images"] == count
    assert shown[-1] == (count, count)


def test_what_is_no_dataset(tmp_path):
    with pytest.raises(BadData, match="No such file"):
        describe(tmp_path / "missing")
    with pytest.raises(BadData, match="no dataset that is recognised"):
        describe(make(tmp_path, {"README": WORDS, "sound.wav": b"RIFF\0\0"}))
    shutil.make_archive(tmp_path / "data", "gztar", make(tmp_path / ".source", {"a.txt": WORDS}))
    with pytest.raises(BadData, match=r"data\.tar\.gz: is an archive"):
        describe(tmp_path)


def test_ratings_without_pandas(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "trainrate.data.movielens", raising=False)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UsageError, match=r"pip install 'trainrate\[ncf\]'"):
        describe(make(tmp_path, {"ratings.csv": RATINGS}))


def test_each_format_knows_its_workloads():
    data = {name: builtin_workload(name).spec.data for name in workload_names()}
    readers = {format_.name: set(format_.readers(data)) for format_ in FORMATS}
    expected = {
        "idx": {"convnet", "vae"},
        "cifar10": {"convnet"},
        "coco": {"ssd"},
        "movielens": {"ncf"},
        "image_folder": {"convnet", "dcgan", "loader", "style_transfer", "super_resolution"},
        "parallel_text": {"translator"},
        "text": {"word_lm"},
    }
    known = set().union(*expected.values())
    assert {name: found & known for name, found in readers.items()} == expected
