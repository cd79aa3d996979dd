"""The options that both commands take."""

import argparse
from pathlib import Path


def parser(program, description, device):
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=device, help="CUDA_VISIBLE_DEVICES picks the GPU")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--tiny", action="store_true", help="race on a few images, to check that everything runs")
    parser.add_argument("--voc2007", type=Path, help="a folder with gt_voc.json and results/, for real detections")
    return parser
