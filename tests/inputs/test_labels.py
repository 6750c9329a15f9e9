import numpy as np
import pytest

from mxinspect.inputs.labels import find_class_numbers

NAN = np.nan


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        ([-1, -1], None, [NAN, NAN]),
        ([0, 1, -1], None, [0, 1, NAN]),
        ([1, -1, NAN], None, [1, -1, NAN]),
        ([1, -1], ["cat", "dog"], [1, NAN]),
        ([-2, 3, np.inf], None, [-2, 3, NAN]),
        ([0.5, 1], None, [NAN, NAN]),
    ],
)
def test_minus_one_is_no_class_except_among_signs(labels, classes, numbers):
    found = find_class_numbers(np.array(labels), classes, len(labels))
    np.testing.assert_array_equal(found, numbers)
