"""The π0 and π0.5 robot policies."""
