"""Checks a built vramwhy against a GPU. Only the programs import anything beyond the standard library."""
