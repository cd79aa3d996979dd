"""Small trees of text files, and the records that a format reads from them."""

from PIL import Image

from tests.files.support import write
from torchdetmetrics.files.formats.base import ReadOptions
from torchdetmetrics.registries import FORMATS

BOX, OTHER = "0 .5 .5 .25 .5", "0 .25 .25 .125 .125"


def plant(root, files):
    """None stands for a picture."""
    for name, text in files.items():
        write(root / name, text if isinstance(text, str) else "")
        if text is None:
            Image.new("L", (200, 100)).save(root / name, "PNG")
        elif isinstance(text, bytes):
            (root / name).write_bytes(text)
    return root


def records(path, side="targets", shape_kind="boxes", **options):
    options = ReadOptions(shape_kind=shape_kind, **options)
    format = FORMATS["columns" if options.columns else "yolo"]
    path = format.locate(path)
    assert getattr(format, f"recognizes_{side}")(path, options)
    return getattr(format, f"read_{side}")(path, options)


def of_text(root, text, side="targets", **options):
    return records(plant(root, {"a.txt": text}), side, **options)


def labeled(read):
    return [read.images[image] for image in read.image]
