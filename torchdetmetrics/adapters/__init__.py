"""What the public classes share that depends on torchmetrics or Lightning."""
