"""The part of dryfit that must run inside PyTorch."""
