"""None of these texts is among those that the classifiers were fitted on."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.judges import FAMILIES, open_judge
from bisector.judges.text import BLOCK, REPETITION_BLOCK, TextJudge
from bisector.output.extract import extract
from support.prose import ESSAY, JUMBLE, long_answer

assess = open_judge("text").assess
OPENING = "A glacier forms where more snow falls in winter than melts in summer. Over the years"

HEALTHY = {
    "essay": ESSAY,
    "empty": "",
    "one word": "Canberra",
    "cut mid-word": OPENING + " the lower layers are compre",
    "end token": OPENING + " it turns to ice.<|im_end|>\n",
    "cut inside a character": "冰川是由多年积雪逐渐压实而形成的，它会在重力作用下缓慢地向低处移\ufffd\ufffd",
    "sentence said twice": "Ice is cold. A glacier is a river of ice. A glacier is a river of ice. It moves slowly.",
    "korean": "빙하는 오랜 세월 동안 쌓인 눈이 단단하게 굳어서 만들어집니다. 아주 천천히 움직입니다.",
    "russian": "Ледник образуется там, где зимой выпадает больше снега, чем успевает растаять за лето.",
    "arabic": "تتكون الأنهار الجليدية عندما يتراكم الثلج سنة بعد سنة، ثم يتحول ببطء إلى جليد صلب.",
    "hindi": "ग्लेशियर वहाँ बनते हैं जहाँ सर्दियों में गिरी बर्फ़ गर्मियों में पूरी तरह नहीं पिघलती।",
    "thai": "ธารน้ำแข็งเกิดจากหิมะที่ทับถมกันเป็นเวลานาน จนกลายเป็นน้ำแข็งและค่อย ๆ เคลื่อนตัวลงสู่ที่ต่ำ",
    "finnish": "Jäätikkö syntyy, kun lunta sataa talvella enemmän kuin sitä ehtii kesän aikana sulaa.",
    "french": "Où est-il passé\xa0? On le dit «\xa0réfugié\xa0» à\xa0Chamonix, où il étudie les glaciers.",
    "code": "```c\nstatic int clamp(int v, int lo, int hi) {\n    return v < lo ? lo : v > hi ? hi : v;\n}\n```",
    "table": "| Peak | Height |\n|--------------------------------|--------|\n| Everest | 8849 |\n| K2 | 8611 |",
    "cut in a table's rule": "Here are the peaks:\n\n| Peak | Height |\n|" + "-" * 45,
    "rule": "Results\n" + "=" * 79 + "\nAll twelve checks passed without a warning.",
    "latex": r"The area is $A = \pi r^2$, so $r = \sqrt{\frac{A}{\pi}} \approx 3.99$ when $A = 50$.",
    "digest": "The commit you want is 9fceb02d0ae598e95dc970b74767f19372d61af8, which was merged on Tuesday.",
    "base64": "Encoded, it reads: R2xhY2llcnMgbW92ZSBhYm91dCAyNSBjbSBhIGRheSwgb24gYXZlcmFnZS4=",
    "placeholder": "Set the key first with `export API_KEY=sk-" + "x" * 40 + "` and then run the script again.",
    "class name": "It throws org.springframework.beans.factory.UnsatisfiedDependencyException.getInjectionPoint here.",
    "zeros": "The list starts out as [" + "0, " * 19 + "0], and the loop then fills it in.",
    "tokens explained": "Pad with `<pad>`, end with `</s>`, and map rare words to `<unk>` or to `[UNK]` in BERT.",
}

BROKEN = {
    "one letter": ("G" * 31, "repeated_token"),
    "one mark": ("#" * 30, "repeated_token"),
    "one word": (OPENING + " snow" * 12, "repeated_token"),
    "one ideograph": ("冰川是由" + "的" * 30, "repeated_token"),
    "marks after an answer": (OPENING + "!" * 30, "repeated_token"),
    "blank lines": (OPENING + "\n" * 50, "repeated_token"),
    "two words": ("There lived a man who was" + " the sea," * 9, "loop"),
    "a clause, three times": (OPENING + " the deep snow, which turns to ice," * 3 + " the deep", "loop"),
    "sentence": ("I do not know what to say about it. " * 7, "repeated_sentence"),
    "doubled": ("A A glacier glacier forms forms where where more more snow snow falls falls in in winter", "doubled"),
    "special tokens": ("A glacier<unused12> forms<unused7> where snow<unused31>", "special_tokens"),
    "piece marks": ("A▁glacier▁forms▁where▁more▁snow▁falls▁in▁winter", "detokeniser"),
    "byte tokens": ("A glacier forms slowly.<0x0A><0x0A>It also moves slowly.", "detokeniser"),
    "spaces lost": (ESSAY[:200].replace(" ", ""), "detokeniser"),
    "mojibake": ("Ледник образуется там".encode().decode("latin-1"), "mojibake"),
    "lost bytes": ("冰川是\ufffd\ufffd多年积雪\ufffd\ufffd渐压实而形成的", "mojibake"),
    "first tokens": (OPENING + "4F&;2$C)!9B=H,7%1@E#(5A", "salad"),
    "many scripts": (JUMBLE, "salad"),
    "punctuation": (OPENING + ' ,. the (\n\n- , .. a\n) ,1 . of\n\n\n " ,, ( the . - .\n, in ;', "salad"),
}


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_healthy_text_is_coherent(text):
    found = assess(text)
    assert not found.broken, found.reason
    assert (found.kind, found.span) == ("", None)


@pytest.mark.parametrize(("text", "kind"), BROKEN.values(), ids=BROKEN)
def test_a_fault_is_caught_and_named(text, kind):
    found = assess(text)
    assert found.broken
    assert found.kind == kind
    assert found.signals[kind] == found.score


def test_the_reason_quotes_the_loop_and_the_span_holds_it():
    found = assess(OPENING + " rocks" * 12)
    assert found.reason == "' rocks' is repeated 12 times in a row."
    assert found.span == (len(OPENING), len(OPENING) + 72)


@pytest.mark.parametrize("collapse", [JUMBLE, " the" * 30, JUMBLE * 200], ids=["salad", "loop", "pages of salad"])
def test_a_late_collapse_is_caught_with_its_onset(collapse):
    healthy = long_answer(20_000)
    assert not assess(healthy).broken
    found = assess(healthy + collapse)
    assert found.broken
    assert found.span == pytest.approx((len(healthy), len(healthy + collapse)), abs=30)


@pytest.mark.parametrize(("block", "burst"), [(BLOCK, JUMBLE), (REPETITION_BLOCK, " snow" * 14)], ids=["salad", "loop"])
def test_a_burst_across_the_seam_of_two_blocks_is_caught(block, burst):
    before, after = long_answer(1000), long_answer(block)[: block - len(burst) // 2]
    found = assess(before + burst + " " + after)
    assert found.broken
    assert found.span[0] == pytest.approx(len(before), abs=30)


def test_a_repeated_sentence_raises_no_other_family():
    """The oracle can then discount it when the good ref does the same."""
    signals = assess(OPENING + " it grows." + " It is the largest glacier in the world." * 5).signals
    assert [family for family, score in signals.items() if score >= 0.5] == ["repeated_sentence"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(st.characters()) | st.sampled_from(["```", "\n" * 40, " " * 40, "</s>", "\ud800", "a" * 17])))
def test_any_text_gets_a_well_formed_assessment(parts):
    text = "".join(parts)
    found = TextJudge().assess(text)
    assert 0 <= found.score <= 1
    assert found.broken == (found.score >= 0.5) == bool(found.kind)
    assert tuple(found.signals) == FAMILIES
    assert not found.broken or 0 <= found.span[0] < found.span[1] <= len(text)
    assert found.reason.isprintable()
    assert json.loads(json.dumps(asdict(found), allow_nan=False))["score"] == found.score


SUBTITLES = "".join(
    f"{n + 1}\n00:01:{n:02},000 --> 00:01:{n:02},900\n{word}\n\n"
    for n, word in enumerate(["We", "packed", "the", "car", "and", "drove", "north", "until", "the", "road", "ended."])
)
MINIFIED = (
    '<style>body{margin:0;font:14px/1.5 serif}.bar{display:flex;gap:8px;color:#0af}</style><p id="n"></p><script>'
    'let k=0;const p=document.querySelector("#n");setInterval(()=>{p.textContent=(k+=.5).toFixed(1)},40)</script>'
)


@pytest.mark.parametrize("text", [SUBTITLES, MINIFIED, "<think>\nWants colour. Blue works. Done.\n</think>\n\nBlue."])
def test_formats_that_are_not_sentences_are_healthy_until_they_break(text):
    for whole in (text, text[:-9]):
        assert not any(assess(one).broken for one in (whole, extract(whole).text))
    assert assess(text + JUMBLE).broken
    assert assess(text[:24] + "G" * 60 + text[24:]).broken


def test_the_text_judge_imports_no_model_library():
    program = (
        "import sys, bisector.judges as j; j.open_judge('text').assess('A line of plain text.'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"torch", "transformers", "llama_cpp", "huggingface_hub"} & set(loaded)
