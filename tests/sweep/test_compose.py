"""Jobs that share a composition get the configs that Hydra composes for each of them."""

import pytest
from hydra import compose, initialize_config_module
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.errors import ConfigCompositionException
from omegaconf import OmegaConf

from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.hydra_job import build_job_config, select_assignments


@pytest.mark.parametrize(
    "overrides, composition_count",
    [
        ("data=nyse model=mlp model.hidden=[4,4],null,[2] optimizer.lr=0.1 seed=1,2", 1),
        ("data=nyse model=mlp,gru model.width=4,8 seed=1,2", 3),
    ],
)
def test_assignments_share_a_composition(monkeypatch, overrides, composition_count):
    calls, load_configuration = [], ConfigLoaderImpl.load_configuration

    def count_call(*arguments, **keywords):
        calls.append(arguments)
        return load_configuration(*arguments, **keywords)

    monkeypatch.setattr(ConfigLoaderImpl, "load_configuration", count_call)
    jobs = compose_sweep(overrides.split())
    assert len(calls) == composition_count
    assert len({(str(job.settings), job.config["seed"]) for job in jobs}) == len(jobs)
    for job in (jobs[0], jobs[-2]):
        with initialize_config_module("seedbed.conf", version_base="1.3"):
            expected = compose("train", job.overrides)
        actual = build_job_config(job)
        assert actual.hydra.job.num == jobs.index(job)
        assert OmegaConf.masked_copy(actual, list(expected)) == expected
        assert job.config["model"] == OmegaConf.to_container(expected.model, resolve=True)


def test_overlapping_overrides_keep_their_order():
    overrides = ["a.x=1", "~a.x", "b.x=1", "b={x:2}", "c.x=1", "d.x=${c.x}", "model=mlp", "hydra.job.chdir=1", "seed=1"]
    assert select_assignments(overrides) == ["c.x=1", "seed=1"]


def test_unknown_swept_key_raises_hydras_error():
    with pytest.raises(ConfigCompositionException, match="Could not override 'model.absent'"):
        compose_sweep(["model.absent=1,2"])
