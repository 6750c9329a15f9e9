"""Cosine neighbours among stored rows: searching them, and scoring a layer by them."""
