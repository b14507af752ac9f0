# Requires the timm extra for images, or the transformers extra for text.
_target_: seedbed.models.pretrained.Pretrained
name: auto # a timm or Hugging Face name, or a directory; auto is resnet18.a1_in1k or all-MiniLM-L6-v2
frozen: true # train only the head, on features that are computed once; false fine-tunes the backbone too
backbone_lr_factor: 0.1 # the fine-tuned backbone's learning rate, as a multiple of optimizer.lr
dropout: 0.1 # on the features
