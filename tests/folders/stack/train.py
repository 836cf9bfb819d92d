import torch
from torch import nn
from torch.nn import functional as F

from trainrate.training import Step

# Odd, so that two ranks get uneven shares.
WORDS, WIDTH = 11, 7


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 9), nn.Tanh(), nn.Linear(9, WIDTH)) for _ in range(3)
        )
        self.output = nn.Linear(WIDTH, WORDS, bias=False)
        self.output.weight = self.embedding.weight

    def forward(self, words):
        hidden = self.embedding(words)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden)


def train(params, ctx):
    words = torch.randint(WORDS, (256,))
    targets = (3 * words + 1) % WORDS
    with torch.device("meta"):
        stack = Stack()
    most_whole = 0

    def initialize(module):
        nonlocal most_whole
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
        weights = [block[0].weight for block in stack.blocks]
        whole = sum(not w.is_meta and not hasattr(w, "to_local") for w in weights)
        most_whole = max(most_whole, whole)

    model = ctx.prepare(stack, initialize=initialize)
    # With a large eps the step follows the gradient's size, so a wrong scale shows.
    optimizer = torch.optim.AdamW(model.parameters(), lr=params.lr, eps=0.1, fused=True)

    @ctx.evaluator
    def evaluate():
        ctx.file("note.txt").write_text(str(ctx.rank))
        logits = model(words.to(ctx.device)).float()
        error = F.cross_entropy(logits, targets.to(ctx.device))
        return {"error": error, "most_whole_blocks": most_whole}

    for x, y in ctx.batches(ctx.shuffled(words, targets, batch_size=params.batch_size)):
        with ctx.autocast():
            loss = F.cross_entropy(model(x).float(), y)
        ctx.update(optimizer, loss)
        yield Step(len(x), {"loss": loss.detach()})
