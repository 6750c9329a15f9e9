"""Sources, image decoding and preprocessing. Nothing here knows of models."""
