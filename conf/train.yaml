defaults:
  - _self_
  - hydra_settings
  - data: fashion
  - model: cnn
  - task: auto
  - loss: auto
  - metric: auto
  - optimizer: adam
  - scheduler: auto
  - trainer: default
  - callbacks: default
  - logger: tensorboard
  - experiment: null
  - optional study: ${experiment}/${model} # an experiment's overrides for one of its models
  - hparams_search: null
  - debug: null

seed: 1 # seeds training only; data.split_seed seeds the split
max_seeds: null # in a sweep: add seeds, up to this many, until the verdicts are decided
baselines: true # fit classical models on the same splits
refit: false # true: retrain on train and val up to the best epoch; all: also retrain on every split after testing
test: true # false: evaluate on the validation split only
ckpt_path: null # resume from a run's checkpoints/last.ckpt, or from a Lightning checkpoint
trust_code: false # true: unpickle any object in the checkpoint at ckpt_path

scheduler:
  interval: null # step or epoch; null uses the scheduler's convention, and raises an error if it has none

paths: # for interpolation in your YAML files, as in ${paths.data_dir}
  root_dir: ${hydra:runtime.cwd}
  data_dir: ${oc.env:SEEDBED_DATA,${paths.root_dir}/data}
  output_dir: ${hydra:runtime.output_dir}

probes:
  order: false # also score a sequence model on reversed and shuffled windows
  importance: false # permutation importance of each input on the validation split
  figures: true # first-layer filters and attention maps in TensorBoard
