"""lightning_module.py DEVICES"""

import sys

import lightning
import torch
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(1024, 8192), nn.ReLU())
        self.head = nn.Linear(8192, 10)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.head(self.body(batch[0])), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


data = torch.utils.data.TensorDataset(torch.randn(16384, 1024), torch.randint(10, (16384,)))
lightning.Trainer(
    min_epochs=50,
    max_epochs=100,
    check_val_every_n_epoch=10,
    precision="16-mixed",
    devices=int(sys.argv[1]),
    num_sanity_val_steps=0,
).fit(Classifier(), torch.utils.data.DataLoader(data, 64), torch.utils.data.DataLoader(data, 8192))
