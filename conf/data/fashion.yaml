# 8,000 / 1,000 / 1,000 Fashion-MNIST images, shipped with the package.
defaults:
  - images
  - _self_

path: ${samples:}/fashion
val_size: 1000
class_names: [T-shirt, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
