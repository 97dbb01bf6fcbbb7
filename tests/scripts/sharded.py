"""sharded.py STRATEGY: 2^28 fp32 parameters under Adam, and next to no activations."""

import argparse
import os

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("strategy")
parser.add_argument("--offload", action="store_true")
parser.add_argument("--local_rank")
options = parser.parse_args()

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group()
model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(64)))

if options.strategy == "ddp":
    model = nn.parallel.DistributedDataParallel(model.cuda())
elif options.strategy == "fsdp1":
    from torch.distributed import fsdp

    model = fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({nn.Linear}),
        cpu_offload=fsdp.CPUOffload(options.offload),
        device_id=0,
    )
elif options.strategy == "fsdp2":
    from torch.distributed._composable import fsdp

    policy = fsdp.CPUOffloadPolicy() if options.offload else fsdp.OffloadPolicy()
    for module in [*model, model]:
        fsdp.fully_shard(module, offload_policy=policy)

if options.strategy.startswith("zero"):
    import deepspeed

    zero = {
        "stage": int(options.strategy[-1]),
        "reduce_bucket_size": 1 << 22,
        "allgather_bucket_size": 1 << 22,
    }
    if zero["stage"] == 3:
        zero |= {"stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": 1 << 22}
    if options.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    if options.offload and zero["stage"] == 3:
        zero["offload_param"] = {"device": "cpu"}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "optimizer": {"type": "Adam"},
        "bf16": {"enabled": True},
        "zero_optimization": zero,
    }
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]
    while True:
        engine.backward(engine(torch.ones(1, 2048, dtype=torch.bfloat16, device="cuda")).sum())
        engine.step()

optimizer = torch.optim.Adam(model.parameters(), foreach=False)
for _ in range(3):
    model(torch.ones(1, 2048, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
if options.strategy == "fsdp2":
    from torch.distributed import checkpoint

    checkpoint.save(model.state_dict(), checkpoint_id="out")
