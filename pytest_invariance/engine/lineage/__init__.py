"""The record of how a checkpoint was trained."""
