import datetime
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsidask.errors import InputError
from wsidask.tables import Columns, Not, Range, in_words, parse_where

ROWS = [
    {"organ": "Breast", "age": 39, "grade": "3", "taken": "31/01/2024", "note": "ER=2 + PR", "block": "007"},
    {"organ": " breast ", "age": 40.0, "grade": 3, "taken": "01/02/2024", "note": "a..b", "block": "7"},
    {"organ": "lung", "age": "60", "grade": 2, "taken": "2023-12-24 10:30"},
    {"organ": "skin", "age": "unknown", "grade": None, "taken": "3 Mar 2024"},
]


def chosen(where, rows=ROWS):
    return np.flatnonzero(Columns(rows).select(where)).tolist()


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ([], [0, 1, 2, 3]),
        (["organ=breast"], [0, 1]),
        (["Organ = LUNG", "organ=skin"], [2, 3]),
        (["organ=breast", "age>=40"], [1]),
        (["organ!=breast", "organ!=skin"], [2]),
        (["age>=40", "age<60"], [1]),
        (["age<40", "age>=60"], [0, 2]),
        (["age>=40", "age<70", "age<50"], [1]),
        (["age>40", "age>=39"], [2]),
        (["age>40", "age<40"], [0, 2]),
        (["age>=40", "age<=40"], [1]),
        (["age=39..40", "age>=40"], [1]),
        (["age=..39", "age=60.."], [0, 2]),
        (["age==40..60"], []),
        (["age=40..60"], [1, 2]),
        (["age=..39,5"], [0]),
        (["age>=39", "age!=40"], [0, 2]),
        (["grade=3.0"], [0, 1]),
        (["grade!=3"], [2]),
        (["grade="], [3]),
        (["grade!="], [0, 1, 2]),
        (["block=007"], [0]),
        (["note=ER=2 + PR"], [0]),
        (["note=a..b"], [1]),
        (["note=print('x') or 1"], []),
        (["taken>=2024-02-01"], [1, 3]),
        (["taken=2023-12-24"], [2]),
        (["taken=1 Jan 2024..2024/01/31"], [0]),
    ],
)
def test_terms(terms, rows):
    assert chosen(parse_where(terms)) == rows


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"organ": ["breast", "lung"]}, [0, 1, 2]),
        ({"organ": []}, []),
        ({"grade": np.array([2])}, [2]),
        ({"age": (40, 60)}, [1, 2]),
        ({"age": slice(40, None)}, [1, 2]),
        ({"age": Range(39, 60, include_low=False, include_high=False)}, [1]),
        ({"organ": Not({"lung", "skin"})}, [0, 1]),
        ({"taken": (None, datetime.date(2024, 1, 31))}, [0, 2]),
    ],
)
def test_python_conditions(where, rows):
    assert chosen(where) == rows


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"site": "x"}, "no column 'site'; the columns are 'organ', 'age'"),
        ({"organ": ("breast", "lung")}, "give a list"),
        ({"organ": (1, 2)}, "needs numbers, but the column holds 'Breast'"),
        ({"taken": (2020, None)}, "needs numbers"),
        ({"taken": ("01/02/2024", None)}, "'01/02/2024' may have its day or its month first"),
        ({"age": (60, 40)}, "backwards"),
        ({"age": ("1,234", None)}, "'1,234' cannot end a range"),
        ({"age": lambda age: age > 3}, "a condition is"),
        ("age>3", "must map columns"),
    ],
)
def test_a_bad_filter_gets_its_cause(where, cause):
    with pytest.raises(InputError, match=cause):
        chosen(where)


@pytest.mark.parametrize(
    ("cells", "bound", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "2024-01-01", "'01/02/2024' may have"),
        (["13/02/2024", "02/13/2024", "03/04/2024"], "2024-01-01", "'03/04/2024' may have"),
        (["2024-01-01", "1/2/24"], "2024-01-01", "holds '1/2/24'"),
        ([45, ">89"], 40, "holds '>89'"),
    ],
)
def test_a_range_never_guesses_at_a_cell(cells, bound, cause):
    with pytest.raises(InputError, match=cause):
        chosen({"x": (bound, None)}, [{"x": cell} for cell in cells])


@pytest.mark.parametrize("term", ["breast", "=breast", "!=3", "age>"])
def test_a_term_needs_a_column_and_an_operator(term):
    with pytest.raises(InputError, match="cannot read the filter"):
        parse_where([term])


OPERATORS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
quarters = st.integers(-8, 8).map(lambda n: n / 4)


@given(
    st.lists(st.none() | quarters | quarters.map(str), min_size=1), st.sampled_from(list(OPERATORS)), quarters
)
def test_a_term_means_its_comparison(cells, sign, bound):
    compare = getattr(operator, OPERATORS[sign])
    expected = [row for row, cell in enumerate(cells) if cell is not None and compare(float(cell), bound)]
    assert chosen(parse_where([f"x{sign}{bound}"]), [{"x": cell} for cell in cells]) == expected


@given(st.lists(st.tuples(st.sampled_from(["<", "<=", ">", ">="]), quarters), min_size=1, max_size=5))
def test_all_bounds_hold_unless_a_lone_pair_faces_away(bounds):
    values, terms = np.arange(-3, 3, 1 / 8), [f"x{sign}{bound}" for sign, bound in bounds]
    met = np.array([getattr(operator, OPERATORS[sign])(values, bound) for sign, bound in bounds])
    if met.all(0).any() or len(bounds) == 2:
        expected = met.all(0) if met.all(0).any() else met.any(0)
        assert chosen(parse_where(terms), [{"x": x} for x in values]) == np.flatnonzero(expected).tolist()
    else:
        with pytest.raises(InputError, match="within all of its bounds"):
            parse_where(terms)


def test_values_are_counted_and_grouped_as_a_filter_sees_them():
    columns = Columns([*ROWS, {"organ": "NA"}])
    assert columns.counts("Organ") == {"Breast": 2, "lung": 1, "skin": 1, "NA": 1}
    assert columns.groups("organ").tolist() == [0, 0, 1, 2, -1]


def test_a_filter_in_words():
    where = parse_where(["organ=breast", "organ=lung", "age>=40", "age<60", "age!=50", "grade="])
    assert in_words(where) == (
        "organ is breast or lung; age is at least 40 and under 60, and not 50; grade is empty"
    )
