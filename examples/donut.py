"""Donut, which runs out of memory on a T4 with a batch of one 2560x1920 page.

    dryfit run --gpu t4 --outside_memory 1.17GiB -- python examples/donut.py

It fits with --image_size 1920 1280, as the reporter found. With `dryfit fit`'s fix, the full page
fits a card of 8 GB:

    dryfit run --gpu 8GB --alloc_conf expandable_segments:True -- \\
        python examples/donut.py --checkpoint_blocks 15

This is Transformers' port of the model, with donut-base's dimensions and no DDP wrapper.
"""

import argparse

import torch
from transformers import (
    DonutSwinConfig,
    MBartConfig,
    VisionEncoderDecoderConfig,
    VisionEncoderDecoderModel,
)

import dryfit

parser = argparse.ArgumentParser()
parser.add_argument("--image_size", type=int, nargs=2, default=[2560, 1920])
parser.add_argument("--checkpoint_blocks", type=int, default=0)
options = parser.parse_args()

encoder = DonutSwinConfig(
    image_size=options.image_size,
    embed_dim=128,
    depths=[2, 2, 14, 2],
    num_heads=[4, 8, 16, 32],
    window_size=10,
)
decoder = MBartConfig(vocab_size=57525, decoder_layers=4, max_position_embeddings=128)
config = VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
config.pad_token_id, config.decoder_start_token_id = 1, 0
model = VisionEncoderDecoderModel(config).cuda().train()
dryfit.apply(model, checkpoint_blocks=options.checkpoint_blocks)

optimizer = torch.optim.Adam(model.parameters(), lr=3e-5)
scaler = torch.amp.GradScaler()
for _ in range(1000):
    page = torch.rand(1, 3, *options.image_size).cuda()
    text = torch.randint(2, decoder.vocab_size, (1, 127)).cuda()
    with torch.autocast("cuda", torch.float16):
        loss = model(pixel_values=page, labels=text).loss
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    scaler.step(optimizer)
    scaler.update()
