"""Kinds of instruction, as patterns of their assembly text."""

VECTOR_MEMORY = r"^(?:t?buffer|global|flat|scratch|image|tensor|cluster)_"
STORE = r"^(?:\w+_(?:store|atomic)|ds_(?:write|store|add|min|max)|exp(?:ort)? )"
WAIT = r"^s_wait(?:cnt|_(?:load|store|sample|bvh|exp|ds|km|async|tensor))"

# The first that fits is an instruction's class.
CLASSES = {
    "wait": WAIT,
    "barrier": r"^s_barrier",
    "branch": r"^s_(?:c?branch|setpc|swappc|set_pc|swap_pc|call)",
    "end": r"^s_endpgm",
    "matrix": r"^v_(?:s?mfma|s?wmma)",
    "vector ALU": r"^v_",
    "scratch": r"^scratch_",
    "vector memory": VECTOR_MEMORY,
    "LDS": r"^l?ds_",
    "scalar memory": r"^s_(?:(?:buffer_|scratch_)?(?:load|store|atomic)|dcache|prefetch|mem)",
    "other": r"^(?:s_(?:nop|sleep|setprio|sendmsg|delay_alu|clause|wait|trap|icache)|exp)",
    "scalar ALU": r"^s_",
}
