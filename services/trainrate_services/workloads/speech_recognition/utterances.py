"""Recordings with their transcripts, and padded batches of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from trainrate.data.audio import Wave, read_wav, wav_seconds
from trainrate.data.random_texts import random_texts
from trainrate.data.splits import at_most
from trainrate.data.transcripts import Labelled, read_speech
from trainrate.data.voices import LETTER_SECONDS, LETTERS, Voices
from trainrate.parts.spellings import Spellings
from trainrate.training import BadData, Context

from .spec import Params

SYNTHETIC_BATCHES, SYNTHETIC_HELD_OUT, SYNTHETIC_SPEAKERS = 128, 32, 8
MOST_HELD_OUT = 256
#: Batches are padded to a multiple of this, as cuDNN tunes its kernels anew for every shape.
PADDING_SECONDS = 0.5


@dataclass(frozen=True)
class Utterances(Dataset[tuple[Wave, int]]):
    texts: list[str]
    hear: Callable[[int], Wave]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> tuple[Wave, int]:
        return self.hear(index), index


class Batch(NamedTuple):
    waves: Tensor
    #: Each wave's length without its padding.
    samples: Tensor
    earlier: Tensor
    targets: Tensor
    seconds: float


def pad_waves(waves: Sequence[Wave], rate: int) -> tuple[Tensor, Tensor]:
    """The padded waves, and their own lengths."""
    samples, step = [len(wave) for wave in waves], round(PADDING_SECONDS * rate)
    padded = np.zeros((len(waves), -(-max(samples) // step) * step), np.float32)
    for row, wave in zip(padded, waves, strict=True):
        row[: len(wave)] = wave
    return torch.from_numpy(padded), torch.tensor(samples)


def collate(transcripts: Spellings, rate: int, examples: list[tuple[Wave, int]]) -> Batch:
    waves, rows = zip(*examples, strict=True)
    seconds = sum(map(len, waves)) / rate
    return Batch(*pad_waves(waves, rate), *transcripts.to_predict(np.array(rows)), seconds)


def read_utterances(path: Path, params: Params, ctx: Context) -> tuple[Utterances, Utterances]:
    def utterances(split: list[Labelled], purpose: str) -> Utterances:
        kept = [(file, text) for file, text in split if wav_seconds(file) <= params.max_seconds]
        limit = f"max_seconds ({params.max_seconds:g})"
        if not kept:
            raise BadData(path, f"has no {purpose} recording within {limit}. Raise that.")
        if too_long := len(split) - len(kept):
            ctx.warn(
                f"Left out {too_long} of {len(split)} {purpose} recordings, longer than {limit}."
            )
        texts = [text.lower() for _, text in kept]
        return Utterances(texts, lambda index: read_wav(kept[index][0], params.sample_rate))

    speech = read_speech(path)
    if files := speech.left_out:
        ctx.warn(f"Left out recordings with no transcript ({len(files)}), such as {files[0]}.")
    held_out = at_most(MOST_HELD_OUT, speech.held_out)
    return utterances(speech.train, "training"), utterances(held_out, "held-out")


def synthetic_utterances(params: Params, ctx: Context) -> tuple[Utterances, Utterances]:
    voices = Voices(SYNTHETIC_SPEAKERS, params.sample_rate, ctx.seed)
    longest = int(params.max_seconds / LETTER_SECONDS)

    def say(texts: list[str], split: int, index: int) -> Wave:
        random = np.random.default_rng([ctx.seed, split, index])
        return voices.say(texts[index], index % SYNTHETIC_SPEAKERS, random)

    def utterances(split: int, count: int) -> Utterances:
        random = np.random.default_rng([ctx.seed, split])
        texts = random_texts(random, count, (longest // 2, longest), LETTERS)
        return Utterances(texts, partial(say, texts, split))

    count = SYNTHETIC_BATCHES * params.batch_size * ctx.team_size
    return utterances(0, count), utterances(1, SYNTHETIC_HELD_OUT)
