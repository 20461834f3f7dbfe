"""How well search finds the same class, measured on a labelled archive."""

from wsidask.evaluation.protocol import evaluate
from wsidask.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
