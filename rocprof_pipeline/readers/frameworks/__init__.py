"""What the traces of PyTorch and rocmProfileData have in common."""
