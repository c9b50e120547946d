"""Detecting, drawing and scoring."""
