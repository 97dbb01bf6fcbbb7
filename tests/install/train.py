"""Trains a little, having checked that it is watched by the dryfit under the given prefix."""

import os
import sys

import torch

import dryfit

assert dryfit.__file__.startswith(os.path.realpath(sys.argv[1])), dryfit.__file__
assert (
    dryfit.plan("gpt2", gpu="a100").verdict == "fits"
)  # the environment's own package still works
model = torch.nn.Linear(4096, 4096).cuda()
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(1, 4096).cuda()).sum().backward()
    optimizer.step()
