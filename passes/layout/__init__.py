"""Layouts: the order in which a tensor's axes lie in memory."""
