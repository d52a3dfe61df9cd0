"""The PyTorch networks that the deployed sets are exported from."""
