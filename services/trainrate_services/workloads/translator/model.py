"""Two encoder-decoders with one interface. Tensors are batch × place; `real` marks no padding."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainrate.data.text import END_OF_LINE
from trainrate.training.sequences import position_codes

from .spec import Params


class Translator(nn.Module, ABC):
    def __init__(self, params: Params, source_words: int, target_words: int) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(source_words, params.hidden_size)
        self.target_embedding = nn.Embedding(target_words, params.hidden_size)
        self.dropout = nn.Dropout(params.dropout)
        self.output = nn.Linear(params.hidden_size, target_words)

    @abstractmethod
    def encode(self, source: Tensor, real: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, earlier: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        """Features that predict the word after each of `earlier`."""

    def forward(self, source: Tensor, real: Tensor, earlier: Tensor, scored: Tensor) -> Tensor:
        """Logits at the flat places `scored` alone, which spares the padding the widest layer."""
        features = self.decode(earlier, self.encode(source, real), real)
        logits: Tensor = self.output(features.flatten(0, 1).index_select(0, scored))
        return logits

    def translate(self, source: Tensor, real: Tensor, max_length: int) -> list[list[int]]:
        """Take the likeliest word each time, until the sentence ends."""
        memory = self.encode(source, real)
        words = source.new_full((len(source), 1), END_OF_LINE)
        while words.shape[1] <= max_length and not (words[:, 1:] == END_OF_LINE).any(1).all():
            logits = self.output(self.decode(words, memory, real)[:, -1])
            words = torch.cat([words, logits.argmax(1, keepdim=True)], dim=1)
        rows = words[:, 1:].tolist()
        return [row[: [*row, END_OF_LINE].index(END_OF_LINE)] for row in rows]


class AttentionLSTM(Translator):
    def __init__(self, params: Params, source_words: int, target_words: int) -> None:
        super().__init__(params, source_words, target_words)
        width = params.hidden_size

        def lstm(inputs: int) -> nn.LSTM:
            return nn.LSTM(inputs, width, batch_first=True)

        self.rightwards, self.leftwards = lstm(width), lstm(width)
        self.encoder = nn.ModuleList(
            lstm(width if layer else 2 * width) for layer in range(params.layers - 1)
        )
        self.first_decoder = lstm(width)
        self.decoder = nn.ModuleList(lstm(2 * width) for _ in range(params.layers - 1))
        memory_width = width if self.encoder else 2 * width
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(memory_width, width)
        self.score = nn.Linear(width, 1, bias=False)
        self.mix = nn.Linear(width + memory_width, width)

    def encode(self, source: Tensor, real: Tensor) -> Tensor:
        vectors = self.dropout(self.source_embedding(source))
        # Mirroring each sentence within its own length keeps the padding last in both directions.
        places = torch.arange(source.shape[1], device=source.device)
        mirror = torch.where(real, real.sum(1, keepdim=True) - 1 - places, places)
        mirror = mirror[:, :, None].expand_as(vectors)
        leftwards = self.leftwards(vectors.gather(1, mirror))[0].gather(1, mirror)
        features = torch.cat([self.rightwards(vectors)[0], leftwards], dim=2)
        for number, layer in enumerate(self.encoder):
            new, _ = layer(self.dropout(features))
            features = features + new if number else new
        return features

    def decode(self, earlier: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        features, _ = self.first_decoder(self.dropout(self.target_embedding(earlier)))
        # Only the first layer asks, so every layer can take the whole sentence in one call.
        match = (self.query(features)[:, :, None] + self.key(memory)[:, None]).tanh_()
        scores = self.score(match).squeeze(3).masked_fill(~real[:, None], -math.inf)
        context = scores.softmax(2) @ memory
        for number, layer in enumerate(self.decoder):
            new, _ = layer(self.dropout(torch.cat([features, context], dim=2)))
            features = features + new if number else new
        return F.tanh(self.mix(self.dropout(torch.cat([features, context], dim=2))))


class Transformer(Translator):
    """Normalises before each block, so that it trains without a warm-up."""

    positions: Tensor
    future: Tensor

    def __init__(self, params: Params, source_words: int, target_words: int) -> None:
        super().__init__(params, source_words, target_words)
        width, longest = params.hidden_size, params.max_length
        shape = (width, params.heads, 4 * width, params.dropout)
        self.encoder = nn.ModuleList(
            nn.TransformerEncoderLayer(*shape, batch_first=True, norm_first=True)
            for _ in range(params.layers)
        )
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(*shape, batch_first=True, norm_first=True)
            for _ in range(params.layers)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        future = nn.Transformer.generate_square_subsequent_mask(longest)
        self.register_buffer("future", future, persistent=False)
        self.register_buffer("positions", position_codes(longest, width), persistent=False)

    def encode(self, source: Tensor, real: Tensor) -> Tensor:
        features = self.dropout(self.source_embedding(source) + self.positions[: source.shape[1]])
        padding = ~real
        for layer in self.encoder:
            features = layer(features, src_key_padding_mask=padding)
        memory: Tensor = self.encoder_norm(features)
        return memory

    def decode(self, earlier: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        length, padding = earlier.shape[1], ~real
        features = self.dropout(self.target_embedding(earlier) + self.positions[:length])
        # The target's padding comes last, so hiding the future hides it too.
        future = self.future[:length, :length]
        for layer in self.decoder:
            features = layer(
                features, memory, future, memory_key_padding_mask=padding, tgt_is_causal=True
            )
        normalised: Tensor = self.decoder_norm(features)
        return normalised


def build_model(params: Params, source_words: int, target_words: int) -> Translator:
    kind = AttentionLSTM if params.model == "lstm" else Transformer
    return kind(params, source_words, target_words)
