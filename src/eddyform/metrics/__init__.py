"""Scores that are reduced while a rollout runs."""
