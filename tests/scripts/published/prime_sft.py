"""prime-rl's SFT benchmark: FSDP2 over checkpointed, compiled blocks, and two micro-batches of one.

Give the length. The model's config is in the working folder. PyTorch's own flash kernel stands in
for the flash-attn package, which has no wheel on PyPI.
"""

import sys

import torch
import torch.nn.functional as F
import transformers
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


def flash(module, query, key, value, mask, **_):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    return mixed.transpose(1, 2), None


torch.distributed.init_process_group("nccl")
transformers.AttentionInterface.register("causal", flash)
config = transformers.AutoConfig.from_pretrained(".", attn_implementation="causal", use_cache=False)
with torch.device("meta"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
layers = model.model.layers
for place, layer in enumerate(layers):
    layers[place] = checkpoint_wrapper(layer, preserve_rng_state=False)
    layers[place].compile()
    fully_shard(layers[place], mp_policy=precision, reshard_after_forward=True)
fully_shard(model, mp_policy=precision, reshard_after_forward=True)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(3):
    for _ in range(2):
        tokens = torch.zeros(1, int(sys.argv[1]), dtype=torch.long).cuda()
        # The last micro-batch's logits live until these replace them.
        logits = model(input_ids=tokens).logits.float()
        loss = F.cross_entropy(logits[0], tokens[0], reduction="none").mean()
        (loss / 2).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
