"""The model that judges, unless the settings name another."""

# The next size up, 360M, needs over a second for 200 tokens on two cores, and over 1.5 GB under torch.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model judge's classifier was fitted to these weights, and its alarm would mean something else with others.
DEFAULT_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
