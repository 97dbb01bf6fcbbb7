train: images
val: images
names: [cat, dog]
