"""Building graphs for the weights of Gluon's model zoos, which are published without one."""
