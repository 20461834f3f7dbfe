"""Metadata tables: reading them, matching their rows to slides, and filtering slides by them."""

from wsidask.tables.conditions import Not, Range, Where, in_words, parse_where
from wsidask.tables.filters import Columns
from wsidask.tables.keys import FEATURE_SUFFIXES, barcode_patient, feature_names, patient_rank
from wsidask.tables.matching import Matches, match_metadata
from wsidask.tables.reading import TABLE_SUFFIXES, read_table
from wsidask.tables.values import Value

__all__ = [
    "FEATURE_SUFFIXES",
    "TABLE_SUFFIXES",
    "Columns",
    "Matches",
    "Not",
    "Range",
    "Value",
    "Where",
    "barcode_patient",
    "feature_names",
    "in_words",
    "match_metadata",
    "parse_where",
    "patient_rank",
    "read_table",
]
