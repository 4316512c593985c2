"""Repair code by infill: cut a hole where the fault may be, and have a model fill it in.

A small model that is asked to repair a program mostly returns it unchanged, and does much better
when a suspect line is taken out. This needs a model that can fill in the middle. Lines are ranked
by their coverage (Ochiai) and by the traceback. The next step starts from any gain, so two bugs are
found in turn if the tests tell them apart.
"""
