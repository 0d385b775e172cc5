"""Inferring a column's decimal mark from its values."""

import pytest

from gophernet.data.read.delimited import decimal_evidence


@pytest.mark.parametrize(
    ("values", "mark"),
    [
        (["5.114", "7.71", "1.136"], "."),
        (["5.114", "1.136"], None),
        (["1.5", "2,5", "3,5"], ","),
        (["1.5", "1.234.567", "2.345.678"], ","),
    ],
)
def test_the_majority_decides_the_decimal_mark(values, mark):
    assert decimal_evidence(values)[0] == mark
