"""Several processes: how they meet, share a model, and notice a lost one."""
