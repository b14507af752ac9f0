# 50,000 film reviews, half of which are the test split.
defaults:
  - text
  - _self_

path: ${oc.env:SEEDBED_DATA,data}/imdb/aclImdb_v1.tar.gz
download: imdb
val_size: 2000
length: 500
batch_size: 128
