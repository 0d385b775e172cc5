"""Codes such as the postcode 02139 keep their zeros, and match a file from which a spreadsheet has dropped them."""

import numpy as np
import pytest

from gophernet.data import load_problem


def codes(width, separator=",", last="0.5"):
    rows = [
        [
            f"{[501, 2139, 10001][at % 3]:0{width}}",
            f"{at % 70:0{width}}",
            f"{at % 9 + 1}.125",
            last,
            f"{at % 2:0{width}}",
        ]
        for at in range(280)
    ]
    return "\n".join(map(separator.join, [["postcode", "shop", "size", "last", "label"], *rows]))


def load(file):
    return load_problem(file, categorical=["postcode", "shop"])


@pytest.mark.parametrize("last", ["0.5", "word"])
@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_zeros_change_only_how_a_code_is_shown(write, separator, last):
    files = write(codes(5, separator, last), "kept.csv"), write(codes(1, separator, last), "dropped.csv")
    kept, dropped = map(load, files)
    assert kept.encoder.input_names[:3] == ["postcode=00501", "postcode=02139", "postcode=10001"]
    assert (kept.labels, dropped.labels) == (["00000", "00001"], ["0", "1"])
    assert kept.fingerprint == dropped.fingerprint
    for problem in kept, dropped:
        first, second = (problem.encoder.encode_file(file, labelled=True) for file in files)
        np.testing.assert_array_equal(first.x, second.x)
        np.testing.assert_array_equal(first.y, second.y)


def test_the_numbers_beside_a_code_are_not_kept_as_text(write):
    assert load(write(codes(5))).contents.table.matrix is not None


def test_a_rare_other_spelling_is_the_same_category(write):
    problem = load(write(codes(5).replace("02139", "2139", 2)))
    assert [name for name in problem.encoder.input_names if "2139" in name] == ["postcode=02139"]
