"""Errors, time, text and buffers. Nothing here reads or writes a file."""
