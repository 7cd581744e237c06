"""Decoders that find where a file's audio really lies, whatever its header claims."""
