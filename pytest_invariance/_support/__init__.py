"""Helpers that know nothing about contracts."""
