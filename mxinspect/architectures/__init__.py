"""Graphs for the weights of Gluon's model zoos, which come with none."""
