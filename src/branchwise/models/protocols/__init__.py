"""Translate requests into each server's API, and interpret its responses and errors."""
