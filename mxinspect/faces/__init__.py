"""Finding faces in photographs, and aligning them for a model that takes crops."""
