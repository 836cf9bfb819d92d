from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

TARGET = 1.0
# The standard model takes several seconds a step on one core, so both sides train a narrower one.
# The output layer takes most of the time in both, so the vocabulary keeps its size.
WORDS, WIDTH, BATCH_SIZE, BPTT = 33_278, 128, 16, 35
PRESET = "standard"
PARAMS: dict[str, object] = {
    "embedding_size": WIDTH,
    "hidden_size": WIDTH,
    "batch_size": BATCH_SIZE,
}


def steps() -> Iterator[int]:
    frequencies = 1 / torch.arange(1, WORDS + 1)
    text = torch.multinomial(frequencies, 64 * WORDS, replacement=True)
    streams = text.view(BATCH_SIZE, -1).t().contiguous()
    embedding, decoder = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
    nn.init.uniform_(embedding.weight, -0.1, 0.1)
    nn.init.uniform_(decoder.weight, -0.1, 0.1)
    nn.init.zeros_(decoder.bias)
    gru, dropout = nn.GRU(WIDTH, WIDTH, num_layers=2, dropout=0.5), nn.Dropout(0.5)
    parts = nn.ModuleList([embedding, gru, decoder])
    optimizer = torch.optim.SGD(parts.parameters(), lr=20)
    total_loss = 0.0
    while True:
        state = torch.zeros(2, BATCH_SIZE, WIDTH)
        for start in range(0, len(streams) - 1, BPTT):
            targets = streams[start + 1 : start + 1 + BPTT]
            words = streams[start : start + len(targets)]
            features, state = gru(dropout(embedding(words)), state.detach())
            loss = F.cross_entropy(decoder(dropout(features)).view(-1, WORDS), targets.view(-1))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parts.parameters(), 0.25)
            optimizer.step()
            total_loss += loss.item()
            yield targets.numel()
