"""What the recipes that speak share: their text, their corpora, speaking and judging."""
