"""The decoder reads what pycocotools writes, and refuses every string whose lengths do not fill the mask."""

import numpy as np
import pytest
from pycocotools import mask as codec

from torchdetmetrics.masks import decoding
from torchdetmetrics.masks.rle import MAX_PIXELS


def text_of(lengths):
    """Write any integers in COCO's notation, even those that are no lengths."""
    characters = []
    for index, length in enumerate(lengths):
        number, more = length - (lengths[index - 2] if index > 2 else 0), True
        while more:
            digit, number = number & 31, number >> 5
            more = number != (-1 if digit & 16 else 0)
            characters.append(chr(48 + digit + 32 * more))
    return "".join(characters)


def decoded(texts, pixels):
    return decoding.decode(texts, np.broadcast_to(pixels, len(texts)), "mask {}".format)


@pytest.mark.parametrize("characters", [40, 1 << 18])
@pytest.mark.parametrize("seed", range(4))
def test_runs_areas_and_extents(seed, characters, monkeypatch):
    monkeypatch.setattr(decoding, "_CHARACTERS", characters)
    generator = np.random.default_rng(seed)
    shares = generator.choice([0, 0.002, 0.3, 0.998, 1], 30)
    masks = [generator.random(generator.integers(1, 50, 2)) < share for share in shares]
    texts = [codec.encode(np.asfortranarray(mask.view(np.uint8)))["counts"] for mask in masks]
    lengths, flags = decoded(texts, [mask.size for mask in masks]), generator.random(30) < 0.6
    ends = [np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False)) for mask in masks]
    assert lengths.areas.tolist() == [mask.sum() for mask in masks]
    for own, start, stop in zip(ends, lengths.start, lengths.stop):
        assert [start, stop] == [own[0], own[-1]] if len(own) else start >= stop
    runs = lengths.runs(flags)
    assert runs.counts.tolist() == [len(own) // 2 * flag for own, flag in zip(ends, flags)]
    assert runs.ends.ravel().tolist() == [end for own, flag in zip(ends, flags) if flag for end in own]


def test_the_largest_masks():
    half = MAX_PIXELS // 2
    given = [[0, MAX_PIXELS], [MAX_PIXELS], [1, half, 1, 1, half - 3]] * 3
    assert decoded(list(map(text_of, given)), MAX_PIXELS).areas.tolist() == [MAX_PIXELS, 0, half + 1] * 3


@pytest.mark.parametrize(
    "damaged",
    [
        "",
        "é",
        text_of([5, 4]),
        text_of([5, 5]) + "P",
        text_of([-1, 11]),
        text_of([4, 7, 1, -2]),
        text_of([(1 << 32) + 10]),
        text_of([10, *[MAX_PIXELS] * 4]),
        text_of([10, 0, *[step * MAX_PIXELS for step in (1, 0, 2, 0, 1)]]),
        "P" * 7 + "0:",
    ],
)
def test_a_damaged_string_is_named_even_if_its_sums_overflow_to_the_size(damaged):
    with pytest.raises(ValueError, match="mask 2: expected run lengths"):
        decoded([text_of([3, 7]), text_of([10]), damaged, text_of([1, 2, 7])], 10)
