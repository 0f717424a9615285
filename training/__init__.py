"""Rebuilds the shipped models from openly licensed scans, their traces and simulated disease."""
