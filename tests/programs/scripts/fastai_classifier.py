"""An image classifier as fastai's tutorial trains it: the head first, and then all of it."""

from fastai.vision import all as vision

loaders = vision.ImageDataLoaders.from_folder(
    "images",
    valid_pct=0.25,
    bs=8,
    item_tfms=vision.Resize(224),
    batch_tfms=vision.aug_transforms(),
    num_workers=0,
)
learner = vision.vision_learner(loaders, vision.resnet18, pretrained=False, metrics=vision.accuracy)
learner.to_fp16().fine_tune(4)
learner.save("classifier")
