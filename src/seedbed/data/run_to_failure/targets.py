"""A fleet's remaining useful life (RUL): imputed targets to train on, and observed ones to score against."""

import copy

import numpy as np

from seedbed.data.run_to_failure.follow_up import FollowUp, choose_horizon
from seedbed.data.run_to_failure.lifetimes import MachineHistories, impute_residual_lives
from seedbed.data.run_to_failure.reader import Fleet
from seedbed.data.run_to_failure.sensors import fit_sensor_statistics
from seedbed.data.run_to_failure.transform import SensorScaler
from seedbed.errors import UserError


class RulTargets:
    """The remaining life at each row of `fleet`, limited to `cap`. follow_up.py explains which rows are scored.

    Attributes:
        observed_lives: Up to each machine's last row, so a lower bound for a running machine.
        lives: The same, plus any imputed residual life.
        weights: The weight of each row in a score; 0 if it is not scored.
        max_age: The highest age that the follow-up supports.
        horizon: The remaining life up to which errors are scored; finite only if it is below `cap`.
    """

    def __init__(self, fleet: Fleet, cap: float | None) -> None:
        self.fleet, self.cap = fleet, cap or np.inf
        self.machine_ids, self.has_failed = fleet.panel.series, fleet.has_failed
        end_times = fleet.clock[fleet.panel.get_last_row_mask()] + np.nan_to_num(fleet.final_rul)
        self.observed_lives = end_times[self.machine_ids] - fleet.clock
        self.lives = self.observed_lives.copy()
        self.weights = np.ones(len(fleet.clock))
        self.max_age = self.horizon = np.inf

    def restrict_scoring(self, reference_mask: np.ndarray) -> None:
        """Set `horizon` and `weights` from the follow-up of the machines in `reference_mask`.

        The other machines, which are the test split, affect only their own weights.
        """
        if self.has_failed.all():
            return
        if not self.has_failed[reference_mask].any():
            raise UserError(
                f"Only {self.has_failed.sum():,} of {len(self.has_failed):,} machines are true in the column "
                "data.failed, which is too few to fit lifetimes. Add machines that failed."
            )
        machine_ids, end_ages = self.machine_ids, self.observed_lives[self.fleet.panel.get_first_rows()]
        reference = FollowUp(end_ages[reference_mask], self.has_failed[reference_mask])
        self.max_age = reference.compute_max_age()
        horizon = choose_horizon(self.max_age, self.cap)
        if horizon < self.cap:
            self.horizon = horizon

        is_observed = self.has_failed[machine_ids] | (self.observed_lives >= horizon)
        self.weights = np.zeros(len(machine_ids))
        for follow_up, mask in ((reference, reference_mask), (FollowUp(end_ages, self.has_failed), ~reference_mask)):
            rows = np.flatnonzero(is_observed & mask[machine_ids])
            lives = self.observed_lives[rows]
            outcome_ages = end_ages[machine_ids[rows]] - np.maximum(lives - horizon, 0)
            factors = np.where(lives < horizon, follow_up.compute_survivor_factors(lives), 1)
            self.weights[rows] = factors / follow_up.estimate_probability(outcome_ages)

    def impute_lives(self, machine_splits: np.ndarray) -> None:
        """Extend `lives` for running machines. No estimate uses a later one of `machine_splits` than its own."""
        fleet, machine_ids, is_complete = self.fleet, self.machine_ids, self.has_failed.copy()
        for evidence_mask in (machine_splits == "train", machine_splits != "test", np.ones(len(is_complete), bool)):
            pending_mask = evidence_mask & ~is_complete
            if not pending_mask.any():
                continue
            rows = evidence_mask[machine_ids]
            readings, conditions = (fleet.get_filled_values(names)[rows] for names in (fleet.sensors, fleet.conditions))
            histories = MachineHistories(
                readings=SensorScaler(fit_sensor_statistics(readings, conditions)).scale_readings(readings, conditions),
                machine_ids=np.searchsorted(np.flatnonzero(evidence_mask), machine_ids[rows]),
                clock=fleet.clock[rows],
                has_failed=self.has_failed[evidence_mask],
            )
            self.lives[rows] += np.where(pending_mask[machine_ids[rows]], impute_residual_lives(histories), 0)
            is_complete |= pending_mask

    def require_failure(self, examples: np.ndarray, description: str) -> None:
        """Raise a UserError that names `description` if no machine of `examples` has failed."""
        if not self.has_failed[self.machine_ids[examples]].any():
            raise UserError(
                f"No machine of {description} has failed, so errors near a failure cannot be scored "
                f"({self.has_failed.sum():,} of all {len(self.has_failed):,} machines have). Add failed machines, or "
                "raise data.val_size and data.test_size."
            )

    def describe_scoring(self, examples: np.ndarray) -> str | None:
        """Return a message on which of the test `examples` are scored, if any machine is still running."""
        if self.has_failed.all():
            return None
        message = (
            f"{(~self.has_failed).sum():,} of {len(self.has_failed):,} machines are still running. Scores and coverage "
            f"use the {np.mean(self.weights[examples] > 0):.0%} of the test rows whose target was observed, "
            "weighted to stand for the whole fleet. No imputed life is scored."
        )
        if np.isfinite(self.max_age):
            message += f" The data cannot show the error on machines older than {self.max_age:g}."
        if np.isfinite(self.horizon):
            message += (
                f" Targets and predictions are therefore compared only up to a remaining life of "
                f"{self.horizon:g}. Predictions above it are unverified, and their error is not in the score."
            )
        return message

    def has_unequal_weights(self) -> bool:
        """Return whether any scored row has a weight other than 1."""
        return bool(self.weights.max() > 1)

    def copy_unrestricted(self) -> "RulTargets":
        """Return a copy that scores the training target of every row, for fitting baselines."""
        targets = copy.copy(self)
        targets.weights, targets.horizon = np.ones(len(self.lives)), np.inf
        return targets

    def get_training_targets(self, examples: np.ndarray) -> np.ndarray:
        """Return the capped targets (n, 1) of `examples`, imputed where they are censored."""
        return np.minimum(self.lives[examples, None], self.cap)

    def get_scored_targets(self, examples: np.ndarray) -> np.ndarray:
        """Return the targets (n, 1) of `examples` up to `horizon`, with NaN for those that are not scored."""
        targets = np.minimum(self.get_training_targets(examples), self.horizon)
        return np.where(self.weights[examples, None] > 0, targets, np.nan)

    def select_scored(self, examples: np.ndarray) -> np.ndarray:
        """Return the `examples` that are scored."""
        return examples[self.weights[examples] > 0]

    def compute_extra_scores(self, examples: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        """Return the PHM08 score of `predicted` (n,) for `examples`, and RMSE bounds or the uncapped RMSE."""
        errors = predicted - np.minimum(self.observed_lives[examples], self.cap)
        scores, has_cap = {}, np.isfinite(self.cap)
        if not self.has_failed.all():
            # Over all rows, a censored target lies between the observed life and the cap.
            is_censored = ~self.has_failed[self.machine_ids[examples]] & (self.observed_lives[examples] < self.cap)
            scores["rmse_at_least"] = compute_rms(np.where(is_censored, errors.clip(max=0), errors))
            if has_cap:
                worst_errors = np.maximum(np.abs(errors), np.abs(self.cap - predicted))
                scores["rmse_at_most"] = compute_rms(np.where(is_censored, worst_errors, errors))
        elif has_cap:
            scores["rmse_uncapped"] = compute_rms(predicted - self.lives[examples])
        is_scored = self.weights[examples] > 0
        scored_errors = (np.minimum(predicted, self.horizon) - self.get_scored_targets(examples)[:, 0])[is_scored]
        return scores | {"score": compute_phm08_score(scored_errors, self.weights[examples][is_scored])}


def compute_rms(errors: np.ndarray) -> float:
    """Return the root mean square of `errors`."""
    return float(np.sqrt(np.mean(errors**2)))


def compute_phm08_score(errors: np.ndarray, weights: np.ndarray) -> float:
    """Return the sum by `weights` of a penalty that is larger for late `errors` than for early ones."""
    exponents = np.where(errors < 0, -errors / 13, errors / 10)
    return float(weights @ np.expm1(np.minimum(exponents, 500)))  # finite, even if life is counted in small units
