"""Checks what a script reads back from compiled graphs and Triton's kernels, and then trains."""

import torch
import triton
import triton.language as tl
from torch import nn

from dryfit.values import contents


def from_tokens(ids, scores, seen):
    seen.add_(ids.size(1))
    real = ids != 0
    lengths = real.sum(1)
    places = torch.arange(ids.size(1), device=ids.device) * real
    best = scores.softmax(-1).topk(2).indices
    loads = (best[..., None] == torch.arange(8, device=ids.device)).sum((0, 1))
    return lengths.cumsum(0), places.t(), lengths / 2, real.all(), loads


compiled = torch.compile(from_tokens, dynamic=True)
seen = torch.zeros((), dtype=torch.long).cuda()
for length in (5, 9):
    ids = torch.ones(3, length, dtype=torch.long).triu(1)
    *true, loads = compiled(ids.cuda(), torch.empty(4 * length, 8, device="cuda"), seen)
    *expected, _ = from_tokens(ids, torch.zeros(4 * length, 8), torch.zeros(()))
    assert [x.tolist() for x in true] == [x.tolist() for x in expected], true
    assert loads.tolist() == [length] * 8, loads
assert seen.item() == 14, seen


@triton.jit
def tally(ids, counts):
    place = counts + tl.load(ids + tl.program_id(0))
    tl.atomic_add(place, 1)


ids, counts = torch.arange(4).cuda(), torch.zeros(4, dtype=torch.long).cuda()
tally[(4,)](ids, counts)
assert (contents.of(ids), contents.of(counts)) == (contents.TRUE, contents.GUESSED)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(32768, 256)
        self.mlp = nn.Sequential(nn.Linear(256, 16384), nn.GELU(), nn.Linear(16384, 256))
        self.head = nn.Linear(256, 32768)

    def forward(self, ids):
        return self.head(self.mlp(self.embedding(ids)))


model = Language().cuda()
optimizer = torch.optim.SGD(model.parameters())


@torch.compile
def loss_of(ids):
    with torch.autocast("cuda", torch.bfloat16):
        return nn.functional.cross_entropy(model(ids)[0], ids[0])


while True:
    loss_of(torch.ones(1, 4096, dtype=torch.long).cuda()).backward()
    optimizer.step()
    optimizer.zero_grad()
