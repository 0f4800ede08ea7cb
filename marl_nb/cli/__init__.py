"""The `marl-nb` command, and handing the course out."""
