"""Hunts for the smallest change that breaks a check."""
