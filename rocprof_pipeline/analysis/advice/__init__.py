"""Findings: what is slow, why, what to change, and the most time that the change could save."""
