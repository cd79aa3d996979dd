"""Train a small RT-DETR on generated images with transformers' Trainer, and keep the best by mAP. Downloads nothing.

For several processes, run it as: torchrun --nproc-per-node 2 train_trainer.py
"""

import argparse

import torch
from generated_shapes import NAMES, SIDE, Shapes
from torchvision.ops import box_convert
from transformers import (
    ResNetConfig,
    RTDetrConfig,
    RTDetrForObjectDetection,
    RTDetrImageProcessor,
    Trainer,
    TrainingArguments,
    set_seed,
)

from torchdetmetrics.huggingface import add_detection_metrics

processor = RTDetrImageProcessor(size={"height": SIDE, "width": SIDE}, do_rescale=False)


def collate(samples):
    images, annotations = [], []
    for image_id, (image, target) in samples:
        pairs = zip(box_convert(target["boxes"], "xyxy", "xywh").tolist(), target["labels"].tolist())
        objects = [{"bbox": box, "area": box[2] * box[3], "category_id": label - 1} for box, label in pairs]
        images.append(image)
        annotations.append({"image_id": image_id, "annotations": objects})
    return processor(images=images, annotations=annotations, return_tensors="pt")


def detector():
    """RT-DETR with two levels of features, two decoder layers, and no pretrained weights."""
    backbone = ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 48], depths=[1, 1, 1], layer_type="basic", out_indices=[2, 3]
    )
    config = RTDetrConfig(
        id2label={label - 1: name for label, name in NAMES.items()},
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[32, 48],
        feat_strides=[8, 16],
        encode_proj_layers=[1],
        encoder_hidden_dim=32,
        encoder_ffn_dim=64,
        encoder_attention_heads=2,
        hidden_expansion=0.5,
        d_model=32,
        num_feature_levels=2,
        decoder_in_channels=[32, 32],
        decoder_layers=2,
        decoder_ffn_dim=64,
        decoder_attention_heads=2,
        num_queries=20,
        num_denoising=0,
    )
    return RTDetrForObjectDetection(config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--images", type=int, default=640, help="to train on in each epoch")
    parser.add_argument("--output", default="trainer_output", help="the folder for checkpoints")
    args = parser.parse_args()

    set_seed(0)
    arguments = TrainingArguments(
        args.output,
        use_cpu=not torch.cuda.is_available(),
        num_train_epochs=args.epochs,
        learning_rate=4e-3,
        warmup_steps=20,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        metric_for_best_model="eval_map",
        disable_tqdm=True,
    )
    training = list(enumerate(Shapes(args.images, seed=0)))
    validation = list(enumerate(Shapes(args.images // 4 + 1, seed=1)))
    trainer = Trainer(detector(), arguments, data_collator=collate, train_dataset=training, eval_dataset=validation)
    metrics = add_detection_metrics(trainer, processor)
    trainer.train()

    if trainer.is_world_process_zero():
        for logs in trainer.state.log_history:
            if "eval_map" in logs:
                shown = (f"{key} {logs[key]:.3f}" for key in ("eval_loss", "eval_map", "eval_map_50", "eval_f1"))
                print(f"epoch {logs['epoch']:.0f}", *shown, sep="   ")
        print(f"\n{metrics.evaluation}\n\nBest checkpoint: {trainer.state.best_model_checkpoint}")


if __name__ == "__main__":
    main()
