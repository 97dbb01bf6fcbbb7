"""Small jobs that use torch.compile or Triton, one after another. Prints what each came to.

The same lines must come out under `dryfit run` and on the bare virtual GPU, where Triton compiles.
"""

import gc
import json
import sys

import torch
import triton
import triton.language as tl
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

WIDTH = 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).sigmoid().square())


class Stack(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.breaks = breaks

    def run(self, x):
        for step, block in enumerate(self.blocks):
            x = checkpoint(block, x, use_reentrant=False) if step % 2 == 0 else block(x)
        return x

    def forward(self, x):
        x = self.run(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.blocks[1](x).sum()


class Descent(torch.optim.Optimizer):
    """Unlike PyTorch's own, it is traced with no break."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= parameter.grad.sign() * 0.1


def train(model, forward=None, rows=(8192, 8192), optimizer=None, step=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters())
    for count in rows:
        (forward or model)(torch.empty(count, WIDTH, device="cuda")).sum().backward()
        (step or optimizer.step)()
        optimizer.zero_grad()


def hooked_model():
    model = Stack().cuda()
    model.blocks[1].register_forward_hook(lambda module, args, result: result * 2)
    train(torch.compile(model, fullgraph=True))


def graph_break():
    model = Stack(breaks=True).cuda()
    model.compile()
    train(model)


def function_and_optimizer():
    model = Block().cuda()
    optimizer = Descent(model.parameters())
    forward = torch.compile(lambda x: model(x).sum())
    train(model, forward, optimizer=optimizer, step=torch.compile(optimizer.step, fullgraph=True))


def recompiled_blocks():
    model = nn.Sequential(Block(), Block()).cuda()
    for block in model:
        block.compile()
    train(model, rows=(4096, 8192, 6144))


def whole_step():
    model = Block().cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    @torch.compile
    def step(x):
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step(torch.empty(8192, WIDTH, device="cuda"))
    step(torch.empty(8192, WIDTH, device="cuda"))


def flex():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    query = torch.empty(1, 16, 8192, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    mask = torch.compile(create_block_mask)(lambda b, h, q, k: q >= k, None, None, 8192, 8192)
    torch.compile(flex_attention)(query, query, query, block_mask=mask).sum().backward()


def cuda_graphs():
    model = Block().cuda()
    train(model, torch.compile(model, mode="reduce-overhead"), rows=[8192] * 4)


def data_parallel():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(Block(), Block()).cuda())
    train(torch.compile(model))


@triton.autotune([triton.Config({"N": n}) for n in (64, 128)], key=[], restore_value=["x"])
@triton.jit
def double(x, N: tl.constexpr):
    places = x + tl.arange(0, N)
    tl.store(places, 2 * tl.load(places))


def triton_autotuner():
    double[(1,)](torch.empty(1 << 24, device="cuda"))


for name in sys.argv[1:]:
    torch._dynamo.reset()
    counters.clear()
    torch._C._cuda_clearCublasWorkspaces()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    globals()[name]()
    figures = {
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
        "graphs": counters["stats"]["unique_graphs"],
        "operators": counters["stats"]["calls_captured"],
        "breaks": sum(counters["graph_break"].values()),
    }
    print("\njob", json.dumps({name: figures}))
