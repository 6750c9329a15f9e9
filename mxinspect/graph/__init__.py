"""The immutable graph: listings, cutting, shape inference and lowering."""
