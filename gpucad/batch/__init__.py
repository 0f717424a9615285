"""Screening a cohort: finding its scans, running each in isolation, and keeping the results."""
