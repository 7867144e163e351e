"""What PyTorch and TorchRec need beyond a plain model: shards, ranks, id maps and deltas."""
