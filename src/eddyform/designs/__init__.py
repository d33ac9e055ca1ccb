"""Asking a model about many designs: sweeps, what to simulate next, and the best one."""
