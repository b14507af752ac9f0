"""Which remaining-life targets a censored fleet can be scored on, and with which weights.

Scoring only the machines that failed selects short lives, and scoring imputed lives flatters a model that was trained
on them. Instead, every observed target is scored, with a weight that restores the targets which censoring hid:

- Its inverse-probability-of-censoring weight (IPCW) makes it stand for machines that left observation earlier. This
  assumes that censoring is independent of the lifetime.
- If machines outlive the follow-up, targets and predictions are compared up to a horizon. Each of those machines will
  still pass through every remaining life below the horizon, so the observed failures take over their weight. This
  assumes that the error at a given remaining life does not depend on the machine's age.

Ages count from a machine's first row.
"""

from dataclasses import dataclass

import numpy as np

MIN_FOLLOW_UP_PROBABILITY = 0.1  # of still being observed at an age; it limits a weight to 10
MAX_IGNORED_SURVIVAL = 0.01  # the fraction of machines that may outlive the follow-up without a restriction
MAX_HORIZON_FRACTION = 0.9  # of the follow-up; a longer horizon leaves too few rows that are known to reach it


@dataclass(frozen=True)
class FollowUp:
    """The observation period of each machine in a fleet."""

    end_ages: np.ndarray  # at the last row
    has_failed: np.ndarray

    def estimate_probability(self, ages: np.ndarray) -> np.ndarray:
        """Return the reverse Kaplan-Meier probability that the observation of a machine lasts until each of `ages`."""
        censoring_ages, counts = np.unique(self.end_ages[~self.has_failed], return_counts=True)
        later_counts = len(self.end_ages) - np.searchsorted(np.sort(self.end_ages), censoring_ages, side="right")
        probabilities = np.cumprod(later_counts / (later_counts + counts))
        return np.append(1.0, probabilities)[np.searchsorted(censoring_ages, ages, side="left")]

    def compute_max_age(self) -> float:
        """Return the highest age that enough machines are observed to, or infinity if nearly all fail before it."""
        probabilities = self.estimate_probability(self.end_ages)
        is_supported = probabilities >= MIN_FOLLOW_UP_PROBABILITY
        survival = 1 - np.mean(self.has_failed * is_supported / probabilities)  # equals the Kaplan-Meier estimate
        return float(self.end_ages[is_supported].max()) if survival > MAX_IGNORED_SURVIVAL else np.inf

    def compute_survivor_factors(self, remaining_lives: np.ndarray) -> np.ndarray:
        """Return how much the failures must be upweighted at each of `remaining_lives` to stand for the survivors."""
        lifetimes = np.sort(self.end_ages[self.has_failed])
        fractions = 1 / self.estimate_probability(lifetimes) / len(self.end_ages)
        tail_fractions = np.cumsum(fractions[::-1])[::-1]  # of the machines that are seen to fail at that age or later
        index = np.searchsorted(lifetimes, remaining_lives).clip(max=len(lifetimes) - 1)
        survival = 1 - tail_fractions[0]
        return 1 + (survival > 1e-9) * survival / tail_fractions[index]


def choose_horizon(max_age: float, cap: float) -> float:
    """Return `cap` if a follow-up of `max_age` can score it, or else a third of `max_age`, rounded."""
    return cap if cap <= MAX_HORIZON_FRACTION * max_age else float(f"{max_age / 3:.2g}")
