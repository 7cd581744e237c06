"""RWKV-7 as a speech language model: it reads text, then writes the tokens of a codec."""
