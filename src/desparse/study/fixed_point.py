"""Fixed-point numbers that add exactly, and that a uniform mask hides completely.

A number x is the integer x * 2^192, truncated, modulo 2^384: six 64-bit words, little-endian.
"""

import math

import numpy as np

from desparse.utils.compilation import as_readonly_array, compile_kernel

WORD_COUNT = 6
FRACTION_BITS = 192
MAX_TERM_COUNT = 1024
MAX_MAGNITUDE = 2.0 ** (64 * WORD_COUNT - FRACTION_BITS - 1) / MAX_TERM_COUNT
"""`MAX_TERM_COUNT` terms below this magnitude add without overflow."""

_ZERO, _ONE = np.uint64(0), np.uint64(1)


def to_fixed(values: np.ndarray) -> np.ndarray:
    """Encode each value as a row of words.

    >>> to_fixed(np.array([3.0])).tolist()
    [[0, 0, 0, 3, 0, 0]]
    """
    if not (np.abs(values) < MAX_MAGNITUDE).all():
        raise OverflowError(f"Fixed-point values must be finite, with magnitude below {MAX_MAGNITUDE:.0e}.")
    words = np.zeros((len(values), WORD_COUNT), np.uint64)
    _encode_floats(as_readonly_array(values).view(np.int64), words)
    return words


def to_float(words: np.ndarray) -> np.ndarray:
    """Round each row of words to the nearest float64.

    >>> to_float(to_fixed(np.array([-0.1, 1e30]))).tolist()
    [-0.1, 1e+30]
    """
    return _decode_words(as_readonly_array(words, np.uint64).reshape(-1, WORD_COUNT))


def accumulate_words(total: np.ndarray, words: np.ndarray, subtract: bool = False) -> None:
    """Add rows of words to those of `total` in place, or subtract them.

    >>> total = to_fixed(np.array([1e20]))
    >>> accumulate_words(total, to_fixed(np.array([1.0])))
    >>> accumulate_words(total, to_fixed(np.array([1e20])), subtract=True)
    >>> to_float(total).tolist()
    [1.0]
    """
    if total.shape != words.shape or total.shape[1:] != (WORD_COUNT,):
        raise ValueError(f"Words of shape {words.shape} cannot be added to {total.shape}.")
    _add_with_carry(total, as_readonly_array(words, np.uint64), subtract)


@compile_kernel
def _negate_words(number: np.ndarray) -> None:
    carry = _ONE
    for word in range(WORD_COUNT):
        number[word] = ~number[word] + carry
        carry &= np.uint64(number[word] == _ZERO)


@compile_kernel
def _encode_floats(bits: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(bits)):
        mantissa = np.uint64(bits[row] & (2**52 - 1) | 2**52)
        shift = (bits[row] >> 52 & 2047) - 1075 + FRACTION_BITS  # the index of the mantissa's lowest bit
        if shift >= 0:
            word, offset = divmod(shift, 64)
            words[row, word] = mantissa << np.uint64(offset)
            if offset > 11:
                words[row, word + 1] = mantissa >> np.uint64(64 - offset)
        elif shift > -53:
            words[row, 0] = mantissa >> np.uint64(-shift)
        if bits[row] < 0:
            _negate_words(words[row])


@compile_kernel
def _decode_words(words: np.ndarray) -> np.ndarray:
    values = np.zeros(len(words))
    magnitude = np.empty(WORD_COUNT, np.uint64)
    for row in range(len(words)):
        for word in range(WORD_COUNT):
            magnitude[word] = words[row, word]
        negative = magnitude[-1] >> np.uint64(63)
        if negative:
            _negate_words(magnitude)
        top_index = WORD_COUNT - 1
        while top_index > 0 and magnitude[top_index] == _ZERO:
            top_index -= 1
        leading, exponent = magnitude[top_index], 64 * top_index - FRACTION_BITS
        if top_index > 0:
            # Normalize the word, and keep a sticky bit for the remainder, so that it is rounded once.
            shift, remainder = 64 - math.frexp(np.float64(leading))[1], magnitude[top_index - 1]
            if shift > 0:
                leading = leading << np.uint64(shift) | remainder >> np.uint64(64 - shift)
                remainder, exponent = remainder << np.uint64(shift), exponent - shift
            for word in range(top_index - 1):
                remainder |= magnitude[word]
            leading |= np.uint64(remainder != _ZERO)
        value = math.ldexp(np.float64(leading), exponent)
        values[row] = -value if negative else value
    return values


@compile_kernel
def _add_with_carry(total: np.ndarray, words: np.ndarray, subtract: bool) -> None:
    complement_mask = ~_ZERO if subtract else _ZERO  # two's complement: -w = ~w + 1
    for row in range(len(total)):
        carry = complement_mask & _ONE
        for word in range(WORD_COUNT):
            term = words[row, word] ^ complement_mask
            partial_sum = total[row, word] + term
            full_sum = partial_sum + carry
            carry = np.uint64(partial_sum < term) | np.uint64(full_sum < partial_sum)
            total[row, word] = full_sum
