"""Runs every case on this rank, and writes down how each went."""

import json
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from tests.state.ranks import CASES
from torchdetmetrics import DetectionWarning

warnings.simplefilter("error", DetectionWarning)
warnings.filterwarnings("ignore", ".*max_detections")
dist.init_process_group("gloo", timeout=timedelta(seconds=60))
outcomes = {}
for name, case in CASES.items():
    try:
        case(dist.get_rank(), dist.get_world_size())
        outcomes[name] = "passed"
    except BaseException:
        outcomes[name] = traceback.format_exc()
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(outcomes))
dist.destroy_process_group()
