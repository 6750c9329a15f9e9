"""Running a plan on threads, processes or a Ray cluster. Start reading at `run.py`."""
