defaults:
  - fashion
  - _self_

path: ${oc.env:SEEDBED_DATA,data}/fashion-mnist
download: fashion_full
val_size: 5000
