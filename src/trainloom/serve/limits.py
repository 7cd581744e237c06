"""The server's request limits. `docs/serving.md` states these."""

MAX_UPLOAD_BYTES = 25 * 2**20
MAX_JSON_BYTES = 2**16
MAX_MESSAGE_BYTES = 64 * 2**20  # on a websocket
MAX_AUDIO_SECONDS = 600
SAMPLE_RATES = range(4000, 192_001)
MAX_TEXT_CHARACTERS = 4096
MAX_TEXTS, MAX_DOCUMENT_CHARACTERS = 2048, 2**15  # to label, tag or embed
MAX_TEXTS_BYTES = 4 * 2**20
MAX_REQUESTS = 64  # requests that are arriving, waiting or being answered
BODY_TIMEOUT_SECONDS = 120  # for a request's body
