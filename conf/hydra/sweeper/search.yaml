_target_: hydra_plugins.seedbed_sweeps.SearchSweeper
trials: 20
together: 2 # concurrent trials
seeds: [1, 2, 3] # a trial's score is its mean validation score over these seeds
final_seeds: 5 # the number of new seeds for the best configuration
params: {} # key: choice(a, b), range(1, 4), interval(0, 1) or tag(log, interval(1e-4, 1e-2))
