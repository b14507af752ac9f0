# @package _global_
# N-HiTS gets only the window. Its errors are then less correlated with the other models', which improves the blend.
data: { scaling: by_size, calendar: false, series_embedding: false }
