"""A user's table as something to learn from: its rows, its columns, and the task they make."""
