"""A small data set with a picture for each image and one error of each kind, and a parser for pages."""

from html.parser import HTMLParser

from PIL import Image

from tests.support.samples import found, truth

CLASSES = ["boat", "buoy", "gull"]
COLORS = {11: (200, 30, 30), 12: (30, 200, 30), 13: (30, 30, 200), 14: (200, 200, 30)}  # by image id
LEFT, SHIFTED, RIGHT = [10, 10, 50, 50], [30, 10, 70, 50], [100, 60, 140, 100]


def harbor(better=False):
    """Predictions and targets. The ``better`` model mends images 12 and 13, and loses the buoy of 11 for a gull."""
    preds = [
        found((LEFT, 0.95), (LEFT, 0.8), (RIGHT, 0.9), (RIGHT, 0.1), labels=[0, 0, 2 if better else 1, 0]),
        found((LEFT, 0.85), (RIGHT, 0.9), labels=[1 if better else 2, 0]),
        found((LEFT if better else SHIFTED, 0.7), labels=[0]),
        found((LEFT, 0.99), (RIGHT, 0.97), labels=[0, 2]),
    ]
    targets = [truth(LEFT, RIGHT, labels=[0, 1]), truth(LEFT, RIGHT, labels=[1, 0]), truth(LEFT, RIGHT), truth(LEFT)]
    return preds, [target | {"image_id": image_id} for target, image_id in zip(targets, COLORS)]


def picture(image_id):
    return Image.new("RGB", (160, 120), COLORS[image_id])


def write_pictures(folder, name="{:06}.png"):
    folder.mkdir(exist_ok=True)
    for image_id in COLORS:
        picture(image_id).save(folder / name.format(image_id))
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.source = [], [], [], path.read_text("utf-8")
        self.feed(self.source)
        self.links = [value for name, value in self.attributes if name in ("src", "href")]
        self.words = " ".join(" ".join(self.text).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data.strip())
