"""Audio: decoding, features, corpus layouts and the cache of prepared clips."""
