"""Plain `nn.Module`s with one contract: `Model(spec, **hyperparameters)` and `forward(x) -> (batch, spec.outputs)`.

`spec` is a `Spec` (spec.py). A constructor raises ValueError for an unsupported `spec` or an invalid hyperparameter.
Optional features are in capabilities.py. To add a model, write its class and a file in conf/model.
"""
