"""Says what a file or folder holds, by giving it to the reader that a workload would use."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from trainrate.data.cifar import is_cifar_batch, read_cifar
from trainrate.data.coco import read_coco
from trainrate.data.files import list_files, open_bytes
from trainrate.data.fingerprint import file_fingerprint
from trainrate.data.idx import LabelledImages, read_idx
from trainrate.data.image_folder import IMAGE_SUFFIXES, read_image_folder
from trainrate.data.parallel_text import read_parallel_text
from trainrate.data.text import data_files, read_corpus
from trainrate.data.unpack import is_archive
from trainrate.errors import BadData, UsageError

# Those that training decodes.
_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")


@dataclass(frozen=True)
class Contents:
    counts: dict[str, int]
    #: Files that a reader only lists, and that training would decode.
    images: Sequence[Path] = ()


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    #: A pattern for the words by which a workload's `Spec.data` says that it reads this.
    mention: str
    #: Whether a path, with its files, is meant to be of this format. It may still be broken.
    claims: Callable[[Path, list[Path]], bool]
    read: Callable[[Path], Contents]

    def readers(self, data_of_workloads: Mapping[str, str | None]) -> list[str]:
        return [
            name for name, data in data_of_workloads.items() if re.search(self.mention, data or "")
        ]


@dataclass(frozen=True)
class Description:
    format: Format
    fingerprint: str
    #: Empty if a fault stopped the reader.
    counts: dict[str, int] = field(default_factory=dict)
    #: Each names a file, what is wrong with it, and the remedy.
    problems: list[str] = field(default_factory=list)


def describe(path: Path, progress: Callable[[int, int], None] = lambda *_: None) -> Description:
    """`progress` gets the number of images decoded, and their total."""
    format_, fingerprint = _recognise(path), file_fingerprint(path)
    try:
        contents = format_.read(path)
    except BadData as error:
        return Description(format_, fingerprint, problems=[str(error)])
    problems = list(_broken_images(contents.images, progress))
    return Description(format_, fingerprint, contents.counts, problems)


def _recognise(path: Path) -> Format:
    files = list_files(path)
    for format_ in FORMATS:
        if format_.claims(path, files):
            return format_
    if archive := next(filter(is_archive, files), None):
        raise BadData(archive, "is an archive. Unpack it first.")
    known = ", ".join(format_.title for format_ in FORMATS)
    raise BadData(path, f"holds no dataset that is recognised. Name one of these: {known}.")


def _broken_images(files: Sequence[Path], progress: Callable[[int, int], None]) -> Iterator[str]:
    for done, file in enumerate(files, 1):
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(file, formats=_IMAGE_FORMATS) as image,
            ):
                image.draft(None, (1, 1))  # still reads all of a JPEG, in less time
                image.load()
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = "unknown format" if isinstance(error, UnidentifiedImageError) else error
            yield str(BadData(file, f"is not a readable image ({reason}). Replace or remove it."))
        progress(done, len(files))


def _start(file: Path) -> str:
    """A file's first characters, whatever their encoding."""
    with open_bytes(file) as stream:
        content = stream.read(4096)
    utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return content.decode("utf-16" if utf16 else "utf-8-sig", "replace")


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _claims_coco(path: Path, files: list[Path]) -> bool:
    keys = re.compile(r'"(annotations|categories|licenses|file_name|image_id)"\s*:')
    return any(
        file.name.lower().startswith("instances") or keys.search(_start(file))
        for file in files
        if file.suffix.lower() == ".json"
    )


def _claims_ratings(path: Path, files: list[Path]) -> bool:
    if any(re.match(r"ratings?\.(csv|tsv|dat|txt)|u\.data", file.name, re.I) for file in files):
        return True
    row = re.compile(r'(^|\r)"?\d+([",;:|\t ]+\d[\d.]*){2,3}"?(\r|$)', re.M)
    tables = [file for file in files if _suffix(file) in (".csv", ".tsv", ".dat", ".data")]
    start = _start(tables[0]) if len(tables) == 1 else ""
    return bool(row.search(start) or re.search(r"user.?id.*rating", start, re.I))


def _claims_images(path: Path, files: list[Path]) -> bool:
    """Photos may come with a label file each, and a corpus with a logo."""
    images = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
    texts = sum(_suffix(file) in (".txt", ".tokens") for file in files)
    return images > texts / 2


def _claims_parallel_text(path: Path, files: list[Path]) -> bool:
    """The reader takes any word for a language, so ask for a code or a side's name."""
    side = re.compile(r"(^|[._-])(src|source|tgt|trg|target)\b|[._-]([a-z]{2})$")
    stems: dict[tuple[Path, str], set[str]] = {}
    for file in data_files(path):
        name = file.name.lower().removesuffix(".gz").removesuffix(".txt")
        if (match := side.search(name)) and match[3] not in ("md", "py", "sh"):
            stems.setdefault((file.parent, side.sub("", name)), set()).add(name)
    return any(len(names) > 1 for names in stems.values())


def _claims_text(path: Path, files: list[Path]) -> bool:
    return any("\0" not in _start(file) for file in data_files(path))


def _count_labelled(train: LabelledImages, held_out: LabelledImages) -> Contents:
    _, channels, height, width = train.images.shape
    counts = {
        "train_images": len(train),
        "held_out_images": len(held_out),
        "classes": len({*train.labels.tolist(), *held_out.labels.tolist()}),
    }
    return Contents(counts | {"channels": channels, "height": height, "width": width})


def _count_coco(path: Path) -> Contents:
    coco = read_coco(path)
    images = coco.train + coco.held_out
    counts = {
        "train_images": len(coco.train),
        "held_out_images": len(coco.held_out),
        "train_boxes": sum(len(image.boxes) for image in coco.train),
        "held_out_boxes": sum(len(image.boxes) for image in coco.held_out),
        "crowd_boxes": sum(int(image.crowd.sum()) for image in images),
        "images_without_boxes": sum(not len(image.boxes) for image in images),
        "classes": len(coco.classes),
    }
    return Contents(counts, [image.path for image in images])


def _count_ratings(path: Path) -> Contents:
    try:
        from trainrate.data.movielens import read_ratings
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Reading ratings needs {error.name}. Run: pip install 'trainrate[ncf]'"
        ) from None
    ratings = read_ratings(path)
    return Contents(
        {"ratings": len(ratings), "users": len(ratings.user_ids), "movies": len(ratings.movie_ids)}
    )


def _count_images(path: Path) -> Contents:
    folder = read_image_folder(path)
    counts = {
        "train_images": len(folder.train),
        "held_out_images": len(folder.held_out),
        "classes": len(folder.classes),
    }
    return Contents(counts, [file for file, _ in folder.train + folder.held_out])


def _count_parallel_text(path: Path) -> Contents:
    text = read_parallel_text(path)
    return Contents({"train_pairs": len(text.train), "held_out_pairs": len(text.held_out)})


def _count_text(path: Path) -> Contents:
    corpus = read_corpus(path)
    counts = {"train_tokens": len(corpus.train), "held_out_tokens": len(corpus.held_out)}
    return Contents(counts | {"vocabulary": len(corpus.words)})


#: The first that claims a path gets it, so the least particular come last.
FORMATS = (
    Format(
        "idx",
        "IDX",
        "IDX",
        lambda _, files: any(re.search(r"idx\d[-_.]ubyte", file.name, re.I) for file in files),
        lambda path: _count_labelled(*read_idx(path)),
    ),
    Format(
        "cifar10",
        "CIFAR-10",
        "CIFAR-10",
        lambda _, files: any(map(is_cifar_batch, files)),
        lambda path: _count_labelled(*read_cifar(path)),
    ),
    Format("coco", "COCO", "COCO", _claims_coco, _count_coco),
    Format("movielens", "MovieLens", "MovieLens", _claims_ratings, _count_ratings),
    Format("image_folder", "image folder", "ImageFolder|photos", _claims_images, _count_images),
    Format(
        "parallel_text",
        "parallel text",
        "parallel text",
        _claims_parallel_text,
        _count_parallel_text,
    ),
    Format("text", "text", "(?<!parallel )text file", _claims_text, _count_text),
)
