"""`trainloom serve`: OpenAI's audio routes, fill-mask and openpi's websocket protocol."""
