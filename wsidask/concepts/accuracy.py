"""How well a classifier does on patients whose marks it has not seen."""

from collections.abc import Sequence
from itertools import compress

import msgspec
import numpy as np

from wsidask.concepts.classifier import Floats
from wsidask.concepts.regression import Background, Mark, learn

FEWEST_PATIENTS = 3
"""With like marks, and as many with unlike marks."""
_FOLDS = 5


class Accuracy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A concept's accuracy on the marked tiles, cross-validated by patient. `str` gives it in words.

    With too few patients to tell, the figures are None.
    """

    patients: int
    like_patients: int
    unlike_patients: int
    unnamed: int = 0
    """How many of the patients are slides whose patient is unknown."""
    sensitivity: float | None = None
    """The share of like tiles that it takes."""
    specificity: float | None = None
    """The share of unlike tiles that it leaves."""
    auc: float | None = None
    """The chance that a like tile scores higher than an unlike one."""

    @property
    def balanced(self) -> float | None:
        """The mean of the sensitivity and the specificity. Chance is 0.5."""
        if self.sensitivity is None or self.specificity is None:
            return None
        return round((self.sensitivity + self.specificity) / 2, 4)

    def __str__(self) -> str:
        if self.balanced is None:
            return (
                f"Accuracy unknown: too few patients to tell. It needs like marks from {FEWEST_PATIENTS} of "
                f"the archive's patients and unlike marks from {FEWEST_PATIENTS}, and has them from "
                f"{self.like_patients} and {self.unlike_patients}."
            )
        text = (
            f"Accuracy {self.balanced:.2f}, cross-validated by patient on the marks of {self.patients} "
            f"patients: sensitivity {self.sensitivity:.2f}, specificity {self.specificity:.2f}, "
            f"AUC {self.auc or 0:.2f}."
        )
        caveat = f" Slides whose patient is unknown ({self.unnamed}) each count as one, which may flatter it."
        return text + caveat * bool(self.unnamed)


def cross_validate(
    marks: Sequence[Mark], patients: Sequence[int], unnamed: int, background: Background
) -> Accuracy:
    """Score each patient's marks by a classifier that was learned without them. `patients` is by mark."""
    like, unlike = (
        {patient for mark, patient in zip(marks, patients, strict=True) if mark.like == kind}
        for kind in (True, False)
    )
    counts = Accuracy(
        patients=len(like | unlike), like_patients=len(like), unlike_patients=len(unlike), unnamed=unnamed
    )
    if min(len(like), len(unlike)) < FEWEST_PATIENTS:
        return counts
    # Dealt in this order, the patients of each kind are spread evenly over the folds.
    dealt = [*sorted(like - unlike), *sorted(like & unlike), *sorted(unlike - like)]
    fold_of = {patient: place % _FOLDS for place, patient in enumerate(dealt)}
    folds, sizes = np.array([fold_of[patient] for patient in patients]), [len(mark.codes) for mark in marks]
    codes, scores = np.concatenate([mark.codes for mark in marks]), np.empty(sum(sizes))
    for fold in np.unique(folds):
        classifier = learn(list(compress(marks, folds != fold)), background)
        held_out = np.repeat(folds == fold, sizes)
        scores[held_out] = classifier.scores(classifier.distances(codes[held_out]))
    is_like = np.repeat([mark.like for mark in marks], sizes)
    weights = np.repeat([mark.weight / len(mark.codes) for mark in marks], sizes)
    likes, unlikes = (weights * kind / (weights @ kind) for kind in (is_like, ~is_like))
    return msgspec.structs.replace(
        counts,
        sensitivity=round(float(likes @ (scores > 0.5)), 4),
        specificity=round(float(unlikes @ (scores <= 0.5)), 4),
        auc=round(_auc(scores, likes, unlikes), 4),
    )


def _auc(scores: Floats, likes: Floats, unlikes: Floats) -> float:
    """The area under the ROC curve, for two sets of weights that each add up to 1. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    at_rank = np.bincount(ranks, unlikes)
    return float(likes @ (at_rank.cumsum() - at_rank / 2)[ranks])
