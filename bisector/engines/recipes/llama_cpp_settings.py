"""What llama.cpp's maintainers ask a reporter to turn off."""

from bisector.engines.knobs import Cautious, switches

VULKAN = ("FUSION", "GRAPH_OPTIMIZE", "ASYNC", "MMVQ", "INTEGER_DOT_PRODUCT", "COOPMAT2", "COOPMAT", "F16")
# A variable is not in the help, so it is tried where `--list-devices` shows its back end.
CAUTIOUS = (
    Cautious("-fa --flash-attn", "off"),
    *switches("LLAMA_GRAPH_REUSE_DISABLE LLAMA_ATTN_ROT_DISABLE GGML_CPU_DISABLE_FUSION", "1"),
    *switches("GGML_CUDA_DISABLE_FUSION GGML_CUDA_DISABLE_GRAPHS", "1", r"\b(CUDA|ROCm)\d+:"),
    *switches(" ".join(f"GGML_VK_DISABLE_{name}" for name in VULKAN), "1", r"\bVulkan\d+:"),
    *switches("GGML_METAL_FUSION_DISABLE GGML_METAL_CONCURRENCY_DISABLE", "1", r"\b(Metal|MTL\d+):"),
    Cautious("--no-repack -nr"),
    Cautious("-ub --ubatch-size", "8"),  # batches this small take the kernels that generating does
    Cautious("-fit --fit", "off"),
    Cautious("-nkvo --no-kv-offload"),
    Cautious("--no-op-offload"),
    Cautious("-ngl --gpu-layers --n-gpu-layers", "0", counts_layers=True),
    Cautious("-dev --device", "none"),
)
