"""The special tokens of the common tokenisers and chat templates, as pieces of regular expressions."""

_BARRED = r"<[|｜][^<>\s]{1,40}[|｜]>"  # most templates write theirs so, as in <|im_start|>

FIRST = r"(?:<s>|<bos>|<\|begin_of_text\|>|<｜begin▁of▁sentence｜>)"
END = r"(?:</s>|<eos>|<end_of_turn>|<\|(?:im_end|endoftext|eot_id|end|end_of_text|return)\|>|<｜end▁of▁sentence｜>)"
PAD = r"(?:<pad>|\[PAD\])"
# No healthy model picks these.
RESERVED = r"(?:<(?:unused\d+|unk|extra_id_\d+|\|reserved\w{1,30}\||SPECIAL_\d+)>|\[(?:PAD|unused|control_)\d+\])"
# All but <s> and </s>, which are HTML too.
UNMISTAKABLE = (
    rf"(?:{_BARRED}|<(?:unk|pad|mask|bos|eos|sep|cls|EOT|PRE|SUF|MID|(?:start|end)_of_\w{{1,12}})>"
    r"|\[(?:PAD\d*|UNK|CLS|SEP|g?MASK|/?INST|/?TOOL_\w{1,12}|ARGS)\])"
)
SPECIAL = rf"(?:{UNMISTAKABLE}|</?s>)"
