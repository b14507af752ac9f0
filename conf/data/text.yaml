defaults:
  - _common
  - _self_

_target_: seedbed.data.text.Text
path: ??? # a table, or one directory per class
text: text # the text column of a table
label: label
encoding: null # of the files; null detects it
representation: tokens # or bag, for linear and mlp
vocabulary: 10000 # the number of most frequent training words to keep; null keeps all
length: null # tokens: the number of final tokens to keep; null covers 95% of the texts, up to 500
ngrams: 1 # bag: the maximum n-gram length
naive_bayes: false # bag: weight each n-gram by its naive Bayes log-count ratio
embedding: 32 # the embedding size; for a bag, null gives the model one input per word
word_dropout: 0.0
batch_size: null # null is 64, or 16 to fine-tune a pretrained model
