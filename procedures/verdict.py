"""The three questions that a run answers, in the three sentences that head its summary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mesoq.procedures import scores
from mesoq.procedures.outcome import Outcome, Table
from mesoq.reservoir.comparison import Comparison, Losses, compare
from mesoq.reservoir.study import CONTROLS

_SEEDS = 10  # that a run names, where it cannot tell by itself
_QUESTIONS = {name: control.question for name, control in CONTROLS.items()} | {
    "linear_changes": "nonlinearity",  # these two are a forecast's alone
    "lstm": "ordinary computing",
}
_FORMULAS = ("linear", "background")  # either may suit a task better than the waves of digital do
# For each question: yes, no, not shown, and no by the nature of the sample.
_ANSWERS = {
    "nonlinearity": (
        "The {0}'s nonlinearity helps",
        "The {0}'s nonlinearity does not help",
        "No gain from the {0}'s nonlinearity is shown",
        "The {0} has no nonlinearity to help",
    ),
    "fine structure": (
        "The {0}'s fine structure helps, though no score can show that it is interference",
        "The {0}'s fine structure does not help",
        "No gain from the {0}'s fine structure is shown, and so none from interference",
        "The {0} has no fine structure to help",
    ),
    "ordinary computing": (
        "The {0} beats ordinary computing",
        "The {0} is worse than ordinary computing",
        "No lead over ordinary computing is shown",
        "The {0} has no lead over ordinary computing",
    ),
}


def judged(outcome: Outcome, runs: Sequence[Losses]) -> Outcome:
    """The outcome with its verdict, from one run's losses or from those of several seeds.

    A question is left out where the run has none of its controls.
    """
    gains = compare(runs)
    first = runs[0]
    # A model that has learnt nothing beats a control only where that one errs more wildly.
    guesses = sum(run.skill for run in runs) <= 0
    for name in gains.keys() & _QUESTIONS.keys():
        if guesses and gains[name].better:
            gains[name] = replace(gains[name], p_value=1.0)
    subject = "sample" if first.subject in ("device", "conductor") else first.subject
    sentences = {}
    for question, answers in _ANSWERS.items():
        asked = {name: gain for name, gain in gains.items() if _QUESTIONS.get(name) == question}
        if question == "ordinary computing" and asked and all(g.better for g in asked.values()):
            # Whatever else it loses to is ordinary computing too.
            asked |= {name: g for name, g in gains.items() if g.worse or name in _FORMULAS}
        if asked:
            sentences[question] = _answer(answers, asked, runs, guesses).format(subject)
    measure = "accuracy" if first.counts else "r2"
    details = {
        "verdict": sentences,
        "beats": [name for name, gain in gains.items() if gain.better],
        "loses_to": [name for name, gain in gains.items() if gain.worse],
        "device_minus_control": {
            name: {measure: gain.gain, "interval": gain.interval, "p_value": gain.p_value}
            for name, gain in gains.items()
        },
    }
    return replace(
        outcome,
        summary=[*sentences.values(), *outcome.summary],
        details={**outcome.details, **details},
        tables=[_table(gains, first), *outcome.tables],
    )


def _answer(
    answers: Sequence[str], gains: Mapping[str, Comparison], runs: Sequence[Losses], guesses: bool
) -> str:
    """Yes takes a win over every control of the question. One loss is enough for no."""
    yes, no, not_shown, lacking = answers
    by_word: dict[str, list[str]] = {}
    for name, gain in gains.items():
        by_word.setdefault(_word(gain), []).append(name)
    named = {word: " and ".join(names) for word, names in by_word.items()}
    reasons = [f"it is {word} than {named[word]}" for word in ("worse", "better") if word in named]
    if moot := [why for name, why in runs[0].moot.items() if name in gains]:
        also = f", and {reasons[0]}" if "worse" in named else ""
        return f"{lacking}: {moot[0]}{also}."
    if "worse" in named:
        return f"{no}: {', though '.join(reasons)}."
    if "unclear" not in named:
        return f"{yes}: {reasons[0]}."
    if guesses:
        reasons.append("it scores no better than a constant answer")
    elif len(runs) > 1:
        reasons.append(f"{len(runs)} seeds cannot tell it from {named['unclear']}")
    else:
        remedy = f"repeat the command with --seeds {_SEEDS}"
        reasons.append(f"one run cannot tell it from {named['unclear']} ({remedy})")
    return f"{not_shown}: {', but '.join(reasons)}."


def _word(gain: Comparison) -> str:
    return "better" if gain.better else "worse" if gain.worse else "unclear"


def _table(gains: Mapping[str, Comparison], losses: Losses) -> Table:
    factor, unit = (100, "points of accuracy") if losses.counts else (1, "R²")
    if losses.counts and losses.weights is not None:
        unit += ", where each class counts alike"
    return Table(
        "verdict",
        f"The gain over each control, in {unit}, with its 95% interval. A claim of better or "
        "worse covers both the choice of test items and the luck of the masks.",
        {
            "control": list(gains),
            "what it is": [*map(scores.description, gains)],
            "gain": [factor * gain.gain for gain in gains.values()],
            "from": [factor * gain.interval[0] for gain in gains.values()],
            "to": [factor * gain.interval[1] for gain in gains.values()],
            "p": [gain.p_value for gain in gains.values()],
            "verdict": [*map(_word, gains.values())],
        },
        verbatim=True,
    )
