"""Turns launch plans into executables and dispatches, and corrects those that stay IREE's."""
