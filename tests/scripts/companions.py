"""A network of unnamed parts, among the models that real jobs keep beside theirs."""

import copy
import gc

import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(256, 256), nn.Linear(256, 256)

    def forward(self, x):
        heads = self.a(x)[:, None]
        return self.b(nn.functional.scaled_dot_product_attention(heads, heads, heads)[:, 0])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Mixer()
        self.second = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))

    def forward(self, x):
        x = x + self.first(x)
        return x + self.second(x)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 256, 1), nn.BatchNorm2d(256))
        self.attentions = nn.Sequential(Block())  # as Diffusers names its transformer blocks

    def forward(self, x):
        return self.attentions(self.stem(x).flatten(2).mT.contiguous())


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = Network()
        self.target = copy.deepcopy(self.online)

    def forward(self, x):
        return self.online(x)


class EMAModel:
    def __init__(self, parameters):
        self.shadow = [parameter.detach().clone() for parameter in parameters]


def train_and_evaluate(learner, reference, encoder, optimizer):
    for _ in range(1000):
        with torch.no_grad():
            reference(torch.ones(1, 3, 8, 8).cuda())
        encoder(torch.ones(1, 1024).cuda())
        learner(torch.ones(16, 3, 64, 64).cuda()).sum().backward()
        optimizer.step()
    print("trained", flush=True)


@torch.no_grad()
def validate(model):
    model(torch.ones(1, 3, 8, 8).cuda())


learner = Learner().cuda()
ema, reference = copy.deepcopy(learner.online), copy.deepcopy(learner.online)
average = EMAModel(learner.online.parameters())
encoder = nn.Linear(1024, 1024, bias=False).cuda()
gc.freeze()
train_and_evaluate(learner, reference, encoder, torch.optim.SGD(learner.online.parameters()))
validate(ema)
