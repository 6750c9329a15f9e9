"""Inferring how a model expects its images to be normalised and cropped."""
