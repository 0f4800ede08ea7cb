"""Playing environments: the collector, policies and episodes. No torch."""
