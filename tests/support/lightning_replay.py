"""A Lightning module whose 'images' are the predictions that it is to make."""

import torch
from torch.utils.data import DataLoader

from tests.support.samples import sides


def loader(images, **options):
    return DataLoader(images, batch_size=2, collate_fn=sides, **options)


def module(package, step=lambda self, batch: batch[0]):
    class Replay(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return self.weight * 1

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            return step(self, batch)

        test_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    return Replay()


def trainer(package, callbacks, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return package.Trainer(callbacks=callbacks, **{"accelerator": "cpu", "max_epochs": 1} | quiet | options)
