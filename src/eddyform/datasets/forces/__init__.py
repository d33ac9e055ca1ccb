"""Settling what a force depends on, from the training cases."""
