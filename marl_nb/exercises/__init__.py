"""The lessons' exercises, one file to a lesson: each with its check, hint and solution."""
