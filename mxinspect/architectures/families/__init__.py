"""One module a family. Each lists its networks in `NETWORKS`."""
