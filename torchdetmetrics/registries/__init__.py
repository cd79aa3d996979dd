"""The names of all geometries, protocols, statistics and file formats. A new built-in one is one line here.

An entry is imported when it is first used, so that the command's ``--help`` can list the names without torch.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from importlib import import_module
from typing import Any


class Registry(MutableMapping[str, Any]):
    """Immutable extensions by name, in the order in which they were added.

    Args:
        built_in: For each name, ``"module:attribute"`` within this package. A class stands for its default instance.
    """

    def __init__(self, **built_in: str) -> None:
        self.built_in = tuple(built_in)
        self._entries: dict[str, Any] = dict(built_in)

    def __getitem__(self, name: str) -> Any:
        if isinstance(path := self._entries[name], str):
            module, attribute = path.split(":")
            entry = getattr(import_module(f"torchdetmetrics.{module}"), attribute)
            self._entries[name] = entry() if isinstance(entry, type) else entry
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._entries

    def __setitem__(self, name: str, entry: Any) -> None:
        self._entries[name] = entry

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


GEOMETRIES = Registry(
    bbox="geometry.boxes:Boxes",
    segm="geometry.masks:Masks",
    keypoints="geometry.keypoints:Keypoints",
    rotated="geometry.rotated:RotatedBoxes",
    center="geometry.centers:Centers",
    bbox3d="geometry.boxes_3d:Boxes3D",
    probiou="geometry.probiou:ProbIoU",
    ultralytics_oks="geometry.ultralytics_oks:UltralyticsOKS",
    boundary="geometry.boundary:Boundary",
)

PROTOCOLS = Registry(
    coco="protocols:COCO",
    voc07="protocols:VOC07",
    voc12="protocols:VOC12",
    lvis="protocols:LVIS",
    lvis_fixed="protocols:LVIS_FIXED",
    ultralytics="protocols:ULTRALYTICS",
    dota="presets.dota:DOTA",
    crowdpose="presets.crowdpose:CROWDPOSE",
    openimages="presets.open_images:OPEN_IMAGES",
    citypersons="presets.pedestrians:CITY_PERSONS",
    citypersons_small="presets.pedestrians:CITY_PERSONS_SMALL",
    citypersons_heavy="presets.pedestrians:CITY_PERSONS_HEAVY",
    citypersons_all="presets.pedestrians:CITY_PERSONS_ALL",
    crowdhuman="presets.pedestrians:CROWD_HUMAN",
    luna16="presets.luna16:LUNA16",
)

STATISTICS = Registry(
    map="statistics.mean_ap:MeanAP",
    mar="statistics.mean_recall:MeanRecall",
    rates="statistics.rates:Rates",
    macro_rates="statistics.rates:MacroRates",
    score_threshold="statistics.rates:ScoreThreshold",
    mean_iou="statistics.mean_iou:MeanIoU",
    olrp="statistics.olrp:OptimalLRP",
    miss_rate="statistics.miss_rate:MissRate",
    froc="statistics.froc:Froc",
)

FORMATS = Registry(  # The first that recognizes a path reads it.
    crowdhuman="files.formats.crowdhuman:CrowdHumanLines",
    openimages="files.formats.open_images:OpenImagesTables",
    labelme="files.formats.labelme:LabelMeJson",
    coco="files.formats.coco:CocoJson",
    cvat="files.formats.cvat:CvatXml",
    voc="files.formats.voc:VocXml",
    luna16="files.formats.luna16:Luna16Tables",
    csv="files.formats.csv_table:CsvTable",
    dota="files.formats.dota:DotaText",
    columns="files.formats.text_columns:TextColumns",
    yolo="files.formats.yolo:YoloText",
)
