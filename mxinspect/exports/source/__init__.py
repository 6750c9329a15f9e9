"""Translating a Program into PyTorch source.

The code for a step contains only numbers and placeholders: `_v7` for a value and `_m3` for a member
of the module. Text from the model enters only as identifiers from `Names`, or escaped in `OUTPUTS`.
"""
