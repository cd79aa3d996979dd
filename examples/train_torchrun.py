"""A plain PyTorch training loop on generated images. Run it as: torchrun --nproc-per-node 2 train_torchrun.py"""

import argparse
import os

import torch
import torch.distributed as dist
from generated_shapes import NAMES, Shapes, collate, detector
from torch.utils.data import DataLoader, DistributedSampler

from torchdetmetrics import DetectionMetrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, default=640, help="to train on in each epoch")
    args = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(detector().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    training, validation = Shapes(args.images, seed=0), Shapes(args.images // 4 + 1, seed=1)
    shuffler = DistributedSampler(training)

    metric = DetectionMetrics(class_names=NAMES)  # It drops the images that the sampler repeats.
    for epoch in range(args.epochs):
        model.train()
        shuffler.set_epoch(epoch)
        for images, targets in DataLoader(training, 8, sampler=shuffler, collate_fn=collate):
            targets = [{key: value.to(device) for key, value in target.items()} for target in targets]
            sum(model([image.to(device) for image in images], targets).values()).backward()
            optimizer.step()
            optimizer.zero_grad()

        model.eval()
        metric.reset()
        sampler = DistributedSampler(validation, shuffle=False)
        with torch.inference_mode():
            for images, targets in DataLoader(validation, 16, sampler=sampler, collate_fn=collate):
                metric.update(model([image.to(device) for image in images]), targets)
        result = metric.compute()  # every rank calls it, and gets the same
        if dist.get_rank() == 0:
            print(f"epoch {epoch}   map {result['map']:.3f}   map_50 {result['map_50']:.3f}   f1 {result['f1']:.3f}")

    evaluation = metric.evaluate()  # a collective call too
    if dist.get_rank() == 0:
        print(evaluation)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
