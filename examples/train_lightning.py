"""Train a small torchvision detector on generated images with Lightning, and log mAP every epoch. Downloads nothing."""

import argparse
import warnings

import pytorch_lightning as pl
import torch
from generated_shapes import NAMES, Shapes, collate, detector
from torch.utils.data import DataLoader

from torchdetmetrics.lightning import DetectionMetricsCallback


class Detector(pl.LightningModule):
    def __init__(self, masks):
        super().__init__()
        self.model = detector(masks)

    def training_step(self, batch):
        return sum(self.model(*batch).values())

    def validation_step(self, batch):
        return self.model(batch[0])  # the callback takes the targets from the batch

    def on_train_epoch_end(self):
        shown = {
            key: value for key, value in self.trainer.callback_metrics.items() if key.endswith(("map", "map_50", "_f1"))
        }
        self.print(
            f"epoch {self.current_epoch}", *(f"{k} {v:.3f}" for k, v in shown.items() if "macro" not in k), sep="   "
        )

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 3e-3)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 40, 1 - step / steps))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1, help="more than one runs DDP")
    parser.add_argument("--masks", action="store_true", help="train Mask R-CNN, and score masks too")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--images", type=int, default=640, help="to train on in each epoch")
    parser.add_argument("--log-images", type=int, default=0, help="draw this many in TensorBoard every epoch")
    parser.add_argument("--precision", default="32")
    parser.add_argument("--resume", help="a checkpoint")
    parser.add_argument("--output", default="lightning_logs", help="the folder for logs and checkpoints")
    args = parser.parse_args()

    warnings.filterwarnings("ignore", ".*does not have many workers")  # generating an image takes no time
    pl.seed_everything(0, verbose=False)
    iou_type = ("bbox", "segm") if args.masks else "bbox"
    metrics = DetectionMetricsCallback(iou_type=iou_type, class_names=NAMES, log_images=args.log_images)
    logger = pl.loggers.TensorBoardLogger if args.log_images else pl.loggers.CSVLogger
    best = pl.callbacks.ModelCheckpoint(monitor="val_segm_map" if args.masks else "val_map", mode="max")
    trainer = pl.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=args.devices,
        precision=args.precision,
        max_epochs=args.epochs,
        callbacks=[metrics, best],
        logger=logger(args.output, name=""),
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    training = DataLoader(Shapes(args.images, seed=0), 8, shuffle=True, collate_fn=collate)
    validation = DataLoader(Shapes(args.images // 4 + 1, seed=1), 16, collate_fn=collate)
    trainer.fit(Detector(args.masks), training, validation, ckpt_path=args.resume)
    trainer.print(f"\n{metrics.evaluation}\n\nBest checkpoint: {best.best_model_path}")


if __name__ == "__main__":
    main()
