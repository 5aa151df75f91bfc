"""Finds where a bad run's numbers first leave a good run's, inside an unmodified program.

A tracer is loaded into the program: `ggml.c` for llama.cpp, and `torch_hooks.py` for torch. It works on *sites*, such
as "input of blk.5.attn_output.weight", in the mode that BISECT_TRACE gives:

    record  write each site's tensor to `recording`
    graft   write to `errors` how far each tensor is from the recorded one, and then put that in its place
    watch   as `graft`, but leave the tensors alone

Grafting keeps an error where it was made, and makes both runs choose the same tokens.
"""
