"""Name configurations and data sets by the config values in which they differ."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from seedbed.errors import UserError
from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.results.runs import Run

NameParts = dict[str, str]  # the config keys and values of a name

MAX_IMPLICIT_KEYS = 3  # per tie; keys of a name that were not given as overrides
MODEL_NAMES = {"resnet": "ResNet", "nhits": "N-HiTS", "patchtst": "PatchTST", "tabm": "TabM"}
MODEL_NAMES |= {"linear": "Linear network", "transformer": "Transformer", "inception": "Inception"}
MODEL_NAMES |= {name: name.upper() for name in ("mlp", "cnn", "rnn", "gru", "lstm", "tcn")}
# A config key that ends in one of these is ambiguous without its parent key.
GENERIC_KEY_SUFFIXES = ("name", "size", "kind", "type", "path", "_target_", "enabled")


def assign_names(groups: Sequence[Sequence[LeaderboardEntry]]) -> list[str]:
    """Set the names and labels of the entries in `groups`, one group per leaderboard, and return their titles."""
    entries = [entry for group in groups for entry in group]
    runs = {entry: (entry.runs + entry.failed_runs)[0] for entry in entries}
    trained = [entry for entry in entries if runs[entry].get("kind") != "plain"]
    name_parts = dict(zip(trained, _find_name_parts([runs[entry] for entry in trained]), strict=True))

    leaderboard_keys = _find_leaderboard_keys(
        [[name_parts[entry] for entry in group if entry in name_parts] for group in groups]
    )
    # Hyperparameters are often tuned per data set. Labels omit them, so that the results table aligns by model.
    models = [[runs[entry].get("choices", "model") for entry in group] for group in groups]
    is_model_unique = len(groups) > 1 and all(len(set(names)) == len(names) for names in models)
    for entry, run in runs.items():
        if entry in name_parts:
            short_parts = {key: value for key, value in name_parts[entry].items() if key not in leaderboard_keys}
            entry.name, entry.short_name = _format_name(name_parts[entry], run), _format_name(short_parts, run)
            entry.label = _format_label({} if is_model_unique else short_parts, run)
        else:
            entry.name = run.record["name"]
            entry.short_name = entry.label = run.get("choices", "model")

    leaders = [next((entry for entry in group if entry in name_parts), group[0]) for group in groups]
    titles = [[_get_dataset_name(runs[entry])] for entry in leaders]
    extras = [
        {key: value for key, value in name_parts.get(entry, {}).items() if key in leaderboard_keys} for entry in leaders
    ]
    for values in (extras, [{"leaderboard": str(index + 1)} for index in range(len(groups))]):
        for tied in _find_duplicates([tuple(title) for title in titles]):
            for key in _find_distinguishing_keys([values[index] for index in tied]):
                for index in tied:
                    titles[index].append(_format_key_value(key, values[index].get(key, "unset")))
    return [", ".join(title) for title in titles]


def find_entry(query: str, entries: Sequence[LeaderboardEntry]) -> LeaderboardEntry | None:
    """Return the one of `entries` with the name or label `query`, or else with its overrides or their values."""
    for entry in entries:
        if query in (entry.name, entry.short_name, entry.label):
            return entry

    def get_terms(entry: LeaderboardEntry) -> set[str]:
        overrides = entry.short_name.split()
        return {*overrides, *(override.partition("=")[2] for override in overrides)}

    matches = [
        entry for entry in entries if entry.kind == "model" and query.split() and set(query.split()) <= get_terms(entry)
    ]
    if len(matches) > 1:
        names = " or ".join(repr(entry.name) for entry in matches[:3])
        raise UserError(f"The name {query!r} is ambiguous: it matches {names}. Use the full name.")
    return matches[0] if matches else None


def _find_leaderboard_keys(groups: Sequence[Sequence[NameParts]]) -> set[str]:
    """Return the keys that vary only between leaderboards, unless omitting them makes two names equal."""
    keys = {key for group in groups for name_parts in group for key in name_parts} - {"model"}
    keys -= {key for group in groups for key in _find_varying_keys(group)}
    for group in groups:
        if _find_duplicates(
            [tuple(item for item in name_parts.items() if item[0] not in keys) for name_parts in group]
        ):
            return set()
    return keys


def _find_name_parts(runs: Sequence[Run]) -> list[NameParts]:
    """Return the config values that distinguish each configuration, given one run of each in `runs`."""
    choices = [run.get("choices") or {} for run in runs]
    settings = [{key: _format_value(value) for key, value in run.record["settings"].items()} for run in runs]
    values = [config | choice for config, choice in zip(settings, choices, strict=True)]

    varying_keys = _find_varying_keys(values)
    override_keys = dict.fromkeys(key for run in runs for key in _get_override_keys(run))
    names = [{key: value[key] for key in override_keys if key in varying_keys and key in value} for value in values]

    # Values that follow from the overrides are omitted: the remaining sources only break ties.
    _break_ties(names, choices)
    _break_ties(names, settings)
    for fingerprint, key in (("data", "data_version"), ("code", "code"), ("test", "test_version")):
        _break_ties(names, [{key: _abbreviate_fingerprint(run, fingerprint)} for run in runs])
    _break_ties(names, [{"variant": str(index + 1)} for index in range(len(runs))])
    return names


def _break_ties(names: list[NameParts], values: Sequence[NameParts]) -> None:
    for tied in _find_duplicates([tuple(name.items()) for name in names]):
        for key in _find_distinguishing_keys([values[index] for index in tied]):
            for index in tied:
                names[index][key] = values[index].get(key, "unset")


def _find_duplicates(names: Sequence[tuple]) -> list[list[int]]:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    return [[index for index, name in enumerate(names) if name == duplicate] for duplicate in repeated]


def _find_distinguishing_keys(candidates: Sequence[NameParts]) -> list[str]:
    partial_keys = {
        key for candidate in candidates for key in candidate if any(key not in other for other in candidates)
    }
    return (_find_varying_keys(candidates) or sorted(partial_keys))[:MAX_IMPLICIT_KEYS]


def _find_varying_keys(values: Sequence[NameParts]) -> list[str]:
    """Return the keys that have more than one value among the `values` that contain them."""
    keys = dict.fromkeys(key for value in values for key in value)
    return [key for key in keys if len({value[key] for value in values if key in value}) > 1]


def _format_name(name_parts: NameParts, run: Run) -> str:
    return " ".join(f"{key}={value}" for key, value in name_parts.items()) or f"model={run.get('choices', 'model')}"


def _format_label(name_parts: NameParts, run: Run) -> str:
    """Return a label such as "MLP with lr 0.01 and dropout 0.2"."""
    model = str(run.get("choices", "model"))
    details = {key: value for key, value in name_parts.items() if key != "model"}
    suffix_counts = Counter(key.rpartition(".")[2] for key in details)
    phrases = [
        _format_key_value(key, value, is_full_key=suffix_counts[key.rpartition(".")[2]] > 1)
        for key, value in details.items()
    ]
    if len(phrases) > 2:
        return f"{MODEL_NAMES.get(model, model)} ({', '.join(phrases)})"
    return " with ".join(filter(None, [MODEL_NAMES.get(model, model), " and ".join(phrases)]))


def _format_key_value(key: str, value: str, is_full_key: bool = False) -> str:
    parts = key.split(".")
    if not is_full_key:
        parts = parts[-2:] if parts[-1] in GENERIC_KEY_SUFFIXES else parts[-1:]
    noun = " ".join(parts).replace("_", " ").strip()
    return {"true": noun, "false": f"no {noun}", "null": f"{noun} unset"}.get(value, f"{noun} {value}")


def _get_dataset_name(run: Run) -> str:
    """Return the file name if `run` overrides data.path, and otherwise the name of its data config."""
    if "data.path" in _get_override_keys(run) and run.get("settings", "data.path"):
        return PurePath(str(run.get("settings", "data.path"))).name
    return run.get("choices", "data") or "the test set"


def _get_override_keys(run: Run) -> list[str]:
    return [override.lstrip("+~").partition("=")[0] for override in run.get("overrides") or []]


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _abbreviate_fingerprint(run: Run, fingerprint: str) -> str:
    return (run.get("fingerprint", fingerprint) or "unknown")[:8]
