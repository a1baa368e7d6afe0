"""Holds estimates of need, batches and remedies against real libraries on the simulated GPU."""
