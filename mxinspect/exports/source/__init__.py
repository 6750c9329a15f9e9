"""A Program as PyTorch source.

Steps are spelled with numbers and placeholders alone: `_v7` for a value and `_m3` for a member of
the module. A model's own text enters only as identifiers from `Names`, and escaped in `OUTPUTS`.
"""
