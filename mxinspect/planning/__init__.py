"""Deciding what a run computes, before any row is computed."""
