"""Repair code by infill: cut a hole where the fault may be, and have a model fill it in."""
