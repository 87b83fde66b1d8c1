"""Runs the benchmark's programs, holds their figures against the targets, and presents them."""
