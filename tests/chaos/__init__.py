"""Faults on a seeded schedule, judged against the simulator's ground truth."""
