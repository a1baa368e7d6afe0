"""Finds which variable holds each of PyTorch's blocks. It runs only in the census process."""
