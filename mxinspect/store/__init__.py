"""The one writer and the one reader of output files. Nothing here knows of models."""
