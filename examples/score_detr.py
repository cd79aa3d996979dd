"""Score a pretrained Hugging Face detector on a COCO folder. Needs transformers and timm, and downloads the model."""

import argparse
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from torchdetmetrics import DetectionMetrics
from torchdetmetrics.files import read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with one annotation file and the images, at any depth")
    parser.add_argument("--annotations", type=Path, help="by default the folder's gt.json or instances_val*.json")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="its labels must be COCO's category ids")
    parser.add_argument("--limit", type=int, help="score only so many images")
    args = parser.parse_args()

    usual = [path for name in ("gt.json", "instances_val*.json", "*.coco.json") for path in args.folder.rglob(name)]
    if not args.annotations and not usual:
        parser.error(f"found no annotations in {args.folder}. Name them with --annotations.")
    files = read(args.annotations or usual[0])
    on_disk = {path.name: path for path in args.folder.rglob("*")}
    images = {n: on_disk[Path(name).name] for n, name in enumerate(files.file_names) if Path(name).name in on_disk}
    if not images:
        parser.error(f"found none of the annotated images, such as {files.file_names[:1]}, in {args.folder}.")
    print(f"{len(images)} of {len(files.file_names)} annotated images are in the folder.")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoImageProcessor.from_pretrained(args.model)
    model = AutoModelForObjectDetection.from_pretrained(args.model).to(device).eval()
    metric = DetectionMetrics(class_names=files.class_names)
    for number, path in tqdm(list(images.items())[: args.limit], disable=None):
        image = Image.open(path).convert("RGB")
        with torch.inference_mode():
            outputs = model(**processor(images=image, return_tensors="pt").to(device))
        # AP needs the whole curve, so keep every detection, not only those above the default 0.5.
        preds = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.size[::-1]])
        metric.update(preds, files.targets[number : number + 1])
    print(metric.evaluate())


if __name__ == "__main__":
    main()
