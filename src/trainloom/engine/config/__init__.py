"""The settings that every recipe shares, and their parsing from flags and YAML."""
