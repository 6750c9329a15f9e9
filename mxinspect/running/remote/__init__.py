"""Running a plan in worker processes, on this machine or on a Ray cluster."""
