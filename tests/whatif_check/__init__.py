"""Holds `vramwhy whatif` to real PyTorch, run again on the simulated GPU with each setting and card."""
