"""Text tables: lists of image files, and tables of numbers."""
