"""The kernel families, and what they share. Each is a `Family` of problems and schedules."""
