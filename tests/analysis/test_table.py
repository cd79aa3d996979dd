"""Tables as CSV files, read back with the standard library."""

import csv
import io

import numpy as np
import pytest

from torchdetmetrics import Table


def read_back(columns):
    return list(csv.reader(io.StringIO(Table(columns).to_csv(), newline="")))


@pytest.mark.parametrize("last", [0.5, np.inf])
def test_numbers_come_back_to_the_bit(last):
    random = np.random.default_rng(0)
    values = np.append(random.normal(size=2000) * 10.0 ** random.integers(-30, 30, 2000), [np.nan, last])
    whole = np.ma.masked_less(random.integers(-(2**62), 2**62, len(values)), 0)
    _, *rows = read_back({"array": values, "list": values.tolist(), "whole": whole})
    for column in (0, 1):
        np.testing.assert_array_equal([float(row[column] or "nan") for row in rows], values)
    assert [int(row[2]) if row[2] else None for row in rows] == whole.tolist()


def test_text_comes_back_as_it_was():
    cells = ['a "b"', "c,d", "e\r\nf", "null", "", None, 1, 1.0, True]
    assert read_back({"x,y": cells}) == [["x,y"], *([("" if each is None else str(each))] for each in cells)]
    assert read_back({"a": np.zeros(0), "b": []}) == [["a", "b"]]


def test_a_file_name_that_is_no_utf_8_is_written(tmp_path):
    Table({"image_id": [b"caf\xe9.jpg".decode(errors="surrogateescape")]}).to_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().split() == ["image_id", "caf\\udce9.jpg"]
