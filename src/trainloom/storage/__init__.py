"""Files that survive a kill: atomic writes, locks, the cache and downloads."""
