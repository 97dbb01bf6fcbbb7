"""images.py TIMM_MODEL: a plain loop whose batches come from DataLoader workers."""

import sys

import timm
import torch


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return torch.rand(3, 224, 224), index % 10


model = timm.create_model(sys.argv[1]).cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for images, labels in torch.utils.data.DataLoader(Images(), 32, num_workers=2, pin_memory=True):
    with torch.autocast("cuda"):
        loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("allocated", torch.cuda.max_memory_allocated())
