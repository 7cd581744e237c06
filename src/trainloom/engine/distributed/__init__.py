"""Multi-process training: rendezvous, DDP and FSDP2, and detecting a lost rank."""
