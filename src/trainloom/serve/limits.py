"""The server's request limits. `docs/serving.md` states these."""

UPLOAD_BYTES = 25 * 2**20
JSON_BYTES = 2**16
MESSAGE_BYTES = 64 * 2**20  # on a websocket
AUDIO_SECONDS = 600
SAMPLE_RATES = range(4000, 192_001)
TEXT_CHARACTERS = 4096
QUEUE = 64  # requests that are arriving, waiting or being answered
ARRIVAL_SECONDS = 120  # for a request's body
