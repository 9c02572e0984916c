"""Runs gathered by sample and cooldown, and two groups tested against each other."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import ttest_ind

from mesoq.commands.runs import command
from mesoq.errors import InputError
from tests.procedures.test_report import result, stored

COLD, WARM = [0.96, 0.95, 0.97, 0.955], [0.91, 0.93, 0.92]


def store(folder, accuracies, cooldown, seeds=None, **changes):
    for number, accuracy in enumerate(accuracies):
        stored(
            folder / f"{cooldown}-{number}",
            seed=seeds[number] if seeds else number,
            metrics={"test_accuracy": accuracy},
            backend=result()["backend"] | {"sample": "dot", "cooldown": cooldown},
            **changes,
        )


def runs(*words):
    return CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False).output


def test_groups_get_their_mean_and_welchs_test_by_name_or_by_folder(tmp_path):
    store(tmp_path / "cold", COLD, 1)
    store(tmp_path / "warm", WARM, 2)
    stored(tmp_path / "cold/sweep", procedure="sweep", controls={})
    mean = f"{np.mean(COLD):.2%} ± {np.std(COLD, ddof=1):.2%} over 4 seed(s), applied"
    assert f"dot/1, digits: Test accuracy {mean}" in runs(tmp_path)
    p = f"p = {ttest_ind(COLD, WARM, equal_var=False).pvalue:.2g}."
    assert f"dot/2 is worse than dot/1: {p}" in runs(tmp_path, "--compare", "dot/2", "dot/1")
    assert f"cold is better than {tmp_path / 'warm'}: {p}" in runs(
        tmp_path / "cold", tmp_path / "warm"
    )


def test_other_settings_are_named_and_a_split_counts_as_it_was_chosen(tmp_path):
    store(tmp_path, COLD, 1, parameters={"nodes": 9, "split": "auto"}, chosen={"split": "folds"})
    store(tmp_path, WARM, 2, parameters={"nodes": 5, "split": "auto"}, chosen={"split": "folds"})
    store(tmp_path, WARM, 3, parameters={"nodes": 9, "split": "auto"}, chosen={"split": "holdout"})
    assert "They also differ in --nodes," in runs(tmp_path, "--compare", "dot/1", "dot/2")
    with pytest.raises(InputError, match="other data or splits"):
        runs(tmp_path, "--compare", "dot/1", "dot/3")


def test_a_lower_error_is_better(tmp_path):
    for name, errors in (("a", [0.10, 0.11, 0.12]), ("b", [0.30, 0.31, 0.33])):
        per_seed = [{"seed": n, "metrics": {"test_nrmse": e}} for n, e in enumerate(errors)]
        stored(tmp_path / name, metrics={"test_nrmse": errors[1]}, details={"per_seed": per_seed})
    assert "a is better than" in runs(tmp_path / "a", tmp_path / "b")


def test_seeds_that_tie_do_not_make_one_clip_a_difference(tmp_path):
    for name, accuracy in (("a", 1.0), ("b", 0.99), ("c", 0.8)):
        metrics = {"test_accuracy": accuracy, "test_clips": 100}
        per_seed = [{"seed": n, "metrics": metrics} for n in range(3)]
        stored(tmp_path / name, metrics=metrics, details={"per_seed": per_seed})
    assert "is not clearly different" in runs(tmp_path / "a", tmp_path / "b")
    assert "a is better than" in runs(tmp_path / "a", tmp_path / "c")


def test_capacities_for_other_targets_are_not_compared(tmp_path):
    store(tmp_path, COLD, 1, procedure="capacity", parameters={"degree": 5})
    store(tmp_path, WARM, 2, procedure="capacity", parameters={"degree": 2})
    with pytest.raises(InputError, match="different tasks"):
        runs(tmp_path, "--compare", "dot/1", "dot/2")


def test_runs_at_zero_field_are_repeats_whatever_the_magnet_reads_back(tmp_path):
    for seed, field in enumerate([3e-5, -2e-5, 0.0, 0.002]):
        axes = {"field": {"value": field, "unit": "T"}}
        stored(tmp_path / str(seed), seed=seed, conditions={"start": {"axes": axes}})
    assert "over 3 seed(s)" in runs(tmp_path)


def test_a_test_file_may_have_moved(tmp_path):
    store(tmp_path, COLD, 1, parameters={"test": "here/new.csv"})
    store(tmp_path, WARM, 2, parameters={"test": "there/new.csv"})
    assert "is better than" in runs(tmp_path, "--compare", "dot/1", "dot/2")


def places_in(content, place=()):
    keys = content if isinstance(content, dict) else range(len(content))
    for key in keys:
        yield *place, key
        if isinstance(content[key], dict | list):
            yield from places_in(content[key], (*place, key))


@pytest.mark.parametrize("junk", [None, "x", [[1]], {}])
def test_junk_anywhere_in_a_result_is_listed_or_skipped(tmp_path, junk):
    per_seed = [{"seed": n, "metrics": {"test_accuracy": score}} for n, score in enumerate(COLD)]
    conditions = {"start": {"axes": {"field": {"value": 0.1}}}}
    whole = {"seed": 0, "inputs_digest": "", "chosen": {}, "conditions": conditions}
    whole = result(details={"per_seed": per_seed}, **whole)
    sound = stored(tmp_path / "sound", **whole)
    damaged = stored(tmp_path / "damaged")
    skipped = set()
    for *way, last in places_in(whole):
        edited = deepcopy(whole)
        reduce(getitem, way, edited)[last] = junk
        (damaged / "result.json").write_text(json.dumps(edited))
        shown = runs(tmp_path)
        assert "over 4 seed(s)" in shown
        if "damaged is damaged" in shown:
            skipped.add(last)
        with suppress(InputError):
            runs(sound, damaged)
    assert skipped >= {"per_seed", "seed", "format"}


def test_repeats_of_one_seed_are_no_evidence(tmp_path):
    store(tmp_path, [0.96, 0.96001, 0.96], 1, seeds=[3, 3, 3])
    store(tmp_path, [0.95, 0.95001, 0.95], 2, seeds=[3, 3, 3])
    assert "One seed cannot tell" in runs(tmp_path, "--compare", "dot/1", "dot/2")


@pytest.mark.parametrize(
    "other",
    [{"procedure": "learn"}, {"inputs_digest": "other"}, {"parameters": {"split": "speakers"}}],
)
def test_different_tasks_are_not_compared(tmp_path, other):
    store(tmp_path, COLD, 1)
    store(tmp_path, WARM, 2, **other)
    with pytest.raises(InputError, match="different tasks"):
        runs(tmp_path, "--compare", "dot/1", "dot/2")
    assert "cannot be compared" in runs(tmp_path / "1-0", tmp_path / "2-0")
    with pytest.raises(InputError, match="no group 'dot/3'; the runs have dot/1, dot/2"):
        runs(tmp_path, "--compare", "dot/1", "dot/3")
