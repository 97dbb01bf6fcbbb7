"""torchvision's Mask R-CNN. How many proposals and detections it keeps depends on its weights."""

import math

import torch
from torchvision.models import detection


def sample(number):
    count, height = 1 + number % 4, 400 + 8 * number
    corners = torch.arange(count)[:, None] * 40.0
    return torch.rand(3, height, 600), {
        "boxes": corners + torch.tensor([0, 0, 120, 90]),
        "labels": torch.ones(count, dtype=torch.long),
        "masks": torch.ones(count, height, 600, dtype=torch.uint8),
    }


samples = [sample(number) for number in range(16)]
loader = torch.utils.data.DataLoader(samples, 2, collate_fn=lambda rows: [*zip(*rows, strict=True)])
model = detection.maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=2).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
for _ in range(10):
    model.train()
    for images, targets in loader:
        targets = [{key: x.cuda() for key, x in target.items()} for target in targets]
        loss = sum(model([image.cuda() for image in images], targets).values())
        assert math.isfinite(loss.item())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with torch.no_grad():
    print(len(model.eval()([samples[0][0].cuda()])[0]["masks"]), "objects")
