"""RWKV-7 as a speech language model: it reads text, then generates codec tokens."""
