"""A set of boxes as users save it: YOLO's text files, VOC's XML, and tables. Images are 640 x 480."""

from pathlib import Path

import numpy as np
from PIL import Image


def _rows(sample):
    scores = sample["scores"].tolist() if "scores" in sample else [""] * len(sample["labels"])
    return zip(sample["labels"].tolist(), sample["boxes"].double().round(decimals=2).tolist(), scores)


def _per_image(folder, suffix, side, line, frame="{}"):
    folder.mkdir()
    for image, sample in enumerate(side):
        (folder / f"{image}{suffix}").write_text(frame.format("".join(line(*row) for row in _rows(sample))))
    return folder


def as_yolo(folder, side):
    def line(label, box, score):
        x0, y0, x1, y1 = (min(max(value, 0), limit) for value, limit in zip(box, (640, 480) * 2))
        numbers = (x0 + x1) / 1280, (y0 + y1) / 960, (x1 - x0) / 640, (y1 - y0) / 480, *([score] if score != "" else [])
        return f"{label} {' '.join(f'{number:g}' for number in numbers)}\n"

    return _per_image(folder, ".txt", side, line)


def as_voc(folder, side):
    def line(label, box, _):
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box))
        return f"<object><name>class{label}</name><bndbox>{corners}</bndbox></object>"

    return _per_image(
        folder, ".xml", side, line, "<annotation><size><width>640</width><height>480</height></size>{}</annotation>"
    )


def as_table(path, side):
    lines = ["image_path,xmin,ymin,xmax,ymax,label," + ("score" if "scores" in side[0] else "note")]
    for image, sample in enumerate(side):
        lines += [f"{image}.jpg,{','.join(map(str, box))},class{label},{score}" for label, box, score in _rows(sample)]
    path.write_text("\n".join(lines))
    return path


def photograph(folder):
    """One JPEG with about as much detail as a photograph."""
    coarse = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((640, 480)).save(path := Path(folder, "photograph.jpg"))
    return path
