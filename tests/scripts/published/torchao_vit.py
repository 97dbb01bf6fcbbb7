"""The job of torchao's low-bit optimizer benchmark: timm's ViT-H, compiled whole, in bf16 AMP."""

import sys

import timm
import torch

model = timm.create_model("vit_huge_patch14_224", num_classes=45).cuda()
model.compile(fullgraph=True)
if sys.argv[1] == "adamw_8bit":
    import bitsandbytes

    optimizer = bitsandbytes.optim.AdamW8bit(model.parameters())
else:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for _ in range(3):
    images, classes = torch.zeros(8, 3, 224, 224), torch.zeros(8, dtype=torch.long)
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images.cuda()), classes.cuda())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
