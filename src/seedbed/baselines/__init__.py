"""Generic constant, linear and boosted estimators, tuned on the same validation split as the networks."""
