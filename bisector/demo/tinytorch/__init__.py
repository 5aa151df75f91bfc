"""A Llama-style model in torch."""
