import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from desparse.study.fixed_point import MAX_MAGNITUDE, MAX_TERM_COUNT, accumulate_words, to_fixed, to_float


def convert_to_integers(words):
    return [int.from_bytes(row.astype("<u8").tobytes(), "little") for row in words]


def convert_to_words(integers):
    return np.array([np.frombuffer((number % 2**384).to_bytes(48, "little"), "<u8") for number in integers])


@given(st.lists(st.floats(-MAX_MAGNITUDE, MAX_MAGNITUDE, exclude_min=True, exclude_max=True), min_size=1))
def test_exact_encoding(values):
    expected = [int(Fraction(value) * 2**192) % 2**384 for value in values]
    assert convert_to_integers(to_fixed(np.array(values))) == expected


def test_exponent_round_trip():
    values = np.outer([1, -1, 2 - 2**-52, -np.pi / 2], 2.0 ** np.arange(-140, 181)).ravel()
    assert np.array_equal(to_float(to_fixed(values)), values)


def test_rounding_near_ties():
    patterns = [2**53 + 1, 2**53 + 3, 2**64 - 1, 2**63 - 1]
    numbers = [
        sign * ((pattern << shift) + offset)
        for pattern in patterns
        for shift in range(319)
        for offset in (-1, 0, 1)
        for sign in (1, -1)
    ]
    assert to_float(convert_to_words(numbers)).tolist() == [
        float(Fraction(number, 2**192)) for number in numbers
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_carry_propagation(sign):
    numbers = [0, 1, -1, 2**64 - 1, 2**64, 2**320 - 1, 2**383, 3**240]
    left, right = zip(*((a, b) for a in numbers for b in numbers))
    total = convert_to_words(left)
    accumulate_words(total, convert_to_words(right), subtract=sign < 0)
    assert convert_to_integers(total) == [(a + sign * b) % 2**384 for a, b in zip(left, right)]


def test_correctly_rounded_sum():
    terms = np.random.default_rng(0).normal(size=(7, 2000)) * np.logspace(-32, 40, 2000)
    total = to_fixed(terms[0])
    for row in terms[1:]:
        accumulate_words(total, to_fixed(row))
    assert to_float(total).tolist() == [math.fsum(column) for column in terms.T]


def test_max_terms_no_overflow():
    largest = np.nextafter(MAX_MAGNITUDE, 0) * np.array([1, -1])
    total = to_fixed(np.zeros(2))
    for _ in range(MAX_TERM_COUNT):
        accumulate_words(total, to_fixed(largest))
    assert np.array_equal(to_float(total), MAX_TERM_COUNT * largest)


@pytest.mark.parametrize("value", [np.nan, np.inf, -MAX_MAGNITUDE])
def test_out_of_range(value):
    with pytest.raises(OverflowError):
        to_fixed(np.array([1.0, value]))
