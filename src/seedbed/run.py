"""One run from top to bottom, as a standard Lightning script. Sweeps check their faster executors against it."""

from collections.abc import Sequence

from lightning import Callback, seed_everything
from lightning.pytorch.loggers import Logger

from seedbed.training import builders, datamodules, fit, persistence, resume
from seedbed.training.callbacks import ProgressCallback, ProgressReporter
from seedbed.training.evaluator import Evaluator, evaluate_splits
from seedbed.training.history import FitResult
from seedbed.training.job import Job
from seedbed.training.loggers import build_loggers
from seedbed.training.refit import FitRequest, fit_with_refits
from seedbed.training.trainer import get_trainer_class


def train_model(request: FitRequest, extra_callbacks: Sequence[Callback] = ()) -> FitResult:
    """Train the job of `request` once, with the callbacks of its config and `extra_callbacks`."""
    job = request.job
    data = datamodules.load_data(job, request.train_splits)  # read once for all the jobs that share it

    seed_everything(job.config["seed"], workers=True, verbose=False)
    datamodule = builders.build_datamodule(job, data, request.train_splits)
    module, task = builders.build_module(job.config, data)
    metric = builders.build_metric(job, data, module, task)
    components = builders.RunComponents(job, data, datamodule, module, task, metric, request.train_splits)

    callbacks = fit.build_fit_callbacks(components, request.first_fit, extra_callbacks)
    trainer_arguments = fit.get_fit_arguments(components, callbacks)  # config.trainer, with the devices resolved
    Trainer = get_trainer_class(job)  # lightning.Trainer, unless trainer._target_ names a subclass
    trainer = Trainer(callbacks=callbacks, logger=request.loggers or False, **trainer_arguments)
    with fit.enter_fit_context(components):
        trainer.fit(module, datamodule=datamodule, ckpt_path=resume.prepare_resume_checkpoint(components))
    return fit.load_fit_result(trainer, components)


def evaluate_and_save(fits: list[FitResult], loggers: list[Logger]) -> None:
    """Predict each split with Trainer.test and write the run's files. `fits` holds the first fit, then each refit."""
    evaluators = [Evaluator(fit_result.components, loggers) for fit_result in fits]
    evaluations = evaluate_splits(evaluators, fits)
    persistence.save_run(evaluators, fits, evaluations, loggers)  # result.json, predictions, baselines, model.ckpt


def run_job(job: Job, progress: ProgressReporter | None = None) -> None:
    """Train, evaluate and save `job`. `progress` is called with the completed fraction of each fit."""
    callbacks = [ProgressCallback(progress)] if progress else []
    with persistence.track_fingerprints([job]):  # they decide whether a later command may reuse this run
        loggers = build_loggers(job)
        [fits] = fit_with_refits([FitRequest(job, loggers)], lambda requests: [train_model(requests[0], callbacks)])
        evaluate_and_save(fits, loggers)
