"""The lessons' widgets, one to a file. Each leaves a static picture for readers with no kernel."""
