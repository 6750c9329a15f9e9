"""Translating a Program into PyTorch source.

`forward` gives a flat list of statements. `outlining` moves those of each block in the `Layout` to
a module of its own, and `classes` writes one class for the modules that differ only in numbers.

The code for a step contains only numbers and placeholders: `_v7` for a value and `_m3` for a member
of the module. Text from the model enters only as identifiers from `Names`, or escaped in `OUTPUTS`
and in the header.
"""
