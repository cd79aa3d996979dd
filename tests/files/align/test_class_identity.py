"""Numbers, names and lists that look like those of another class."""

import json

import pytest

from tests.files.scenes import IMAGES, PETS, ROWS, coco, results, scene, table, text, voc, yolo
from tests.files.support import scored
from torchdetmetrics.files import read

COLUMNS = "class score x y w h"


@pytest.mark.parametrize("truth", ["v", "g.json"])
def test_an_offset_leads_into_the_models_list(ap, truth):
    files = voc("v", ROWS) | {"g.json": coco(ROWS)} | yolo("p", ROWS, 0.9, [2, 3, 1])
    with pytest.raises(ValueError, match=r"Pass class_offset=-1 to add that to each\.$"):
        ap(files, truth, "p", prediction_names=["bird", "cat", "dog"])
    assert ap({}, truth, "p", prediction_names=["bird", "cat", "dog"], class_offset=-1) == 1


def test_an_offset_that_fits_only_some_classes_is_not_advised(ap):
    with pytest.raises(ValueError, match=r"No offset fits.*prediction_names"):
        ap(yolo("labels", ROWS) | yolo("p", ROWS, 0.9, [1, 2, 0]), "labels", "p")


def test_an_offset_into_alphabetical_order_is_checked(ap):
    assert ap(voc("v", ROWS) | yolo("p", ROWS, 0.9, [2, 3, 1]), "v", "p", class_offset=-1) == 1
    with pytest.raises(ValueError, match="alphabetical order"):
        ap(yolo("p", ROWS, 0.9), "v", "p", class_offset=0)
