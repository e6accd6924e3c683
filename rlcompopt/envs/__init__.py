"""Gymnasium environments over any compiler."""
