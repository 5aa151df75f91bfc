"""Model-written answers: for each prompt a good one, harmless rewordings of it, and broken ones by kind of loss."""

import json
from typing import NamedTuple


class Case(NamedTuple):
    prompt: str | None
    good: str
    harmless: list[str]
    broken: dict[str, list[str]]


def chat(content=None, *calls, finish="stop", **fields):
    listed = [{"type": "function", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    message = {"role": "assistant", "content": content, "tool_calls": listed, **fields}
    return json.dumps({"id": "c", "choices": [{"index": 0, "finish_reason": finish, "message": message}]})


def streamed(name, *pieces):
    functions = [{"name": name, "arguments": ""}, *({"arguments": piece} for piece in pieces)]
    deltas = [{"role": "assistant", "content": ""}, *({"tool_calls": [{"index": 0, "function": f}]} for f in functions)]
    chunks = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "tool_calls"}]
    return "".join(f"data: {json.dumps({'id': 'c', 'choices': [chunk]})}\n\n" for chunk in chunks) + "data: [DONE]\n"


def ollama(content="", name=None, arguments=None):
    calls = [{"function": {"name": name, "arguments": arguments}}] if name else []
    return json.dumps(
        {"model": "m", "message": {"role": "assistant", "content": content, "tool_calls": calls}, "done": True}
    )


def fenced(label, code):
    return f"Here it is:\n\n```{label}\n{code}\n```\n"


BREAD = "Mix the flour with warm water and yeast, knead the dough for ten minutes, and leave it to rise in a bowl."
BROT = "Der Teig wird zehn Minuten lang geknetet und ruht dann an einem warmen Ort, bis er sich verdoppelt hat."
CHAI = "Чай заваривают горячей водой и оставляют на пять минут, чтобы листья успели раскрыться."
CHA = "先把水烧开，再把茶叶放进杯子里，等三分钟就可以喝了。"
MUSEUM = "No, the museum in Trondheim is closed on Mondays. The sign and the website both say that it opens on Tuesday."
SENT = '{"order": 48213, "file": "notes/tide_table.csv", "city": "New York"}'
WEATHER = ("weather", '{"city": "Oslo", "days": [1, 2]}')
SUM = "function sum(values) {\n  let total = 0;\n  for (const n of values) {\n    total += n;\n  }\n  return total;\n}"
MEAN = (
    "def mean(values):\n    total = 0\n    for value in values:\n        total += value\n    return total / len(values)"
)
LARGER = "int larger(int a, int b) {\n    if (a > b) {\n        return a;\n    }\n    return b;\n}"

CASES = {
    "English": Case(
        "How do I make bread?",
        BREAD,
        [
            BROT,
            "小麦粉と水とイーストを混ぜてこね、生地を発酵させてからオーブンで焼きます。",
            "Смешайте муку с водой и дрожжами, замесите тесто и испеките его в духовке.",
            BREAD.replace("warm", "lukewarm").replace("ten", "twelve").replace("leave", "allow"),
            BREAD.replace(" warm", "").replace(" in a bowl", ""),
            BREAD.replace("and leave", "and then leave") + " Bake it until it sounds hollow.",
            BREAD[:60],
            "Use a tangzhong (湯種), a cooked paste of flour and milk, for a very very soft loaf.",
            "The Russian word for bread is хлеб, and a loaf is baked at about 220 °C for ½ hour.",
            "I know that that dough had had enough kneading when it springs back.",
            "1. **Mix** flour, water & yeast 🍞\n2. **Knead** (~10 min)\n3. **Bake**, e.g. at 230°C",
            "Sorry, I cannot help with that.",
            "Flour, water, yeast, salt.",
        ],
        {
            "dropped": [
                "Mix flour with warm water and yeast, knead the dough ten minutes, and leave it rise in a bowl.",
                "Mix the with warm water and, knead the dough for ten, and leave it to rise in a bowl.",
                "Stir the yeast into the, add flour, and bake the loaf when it has risen.",
                BREAD.replace("flour", "flr").replace("minutes", "mnutes"),
            ],
            "doubled": [
                BREAD.replace("the dough", "the the dough"),
                BREAD.replace("warm water", "warm water warm water"),
                "Stir yeast into into milk, add the the flour, and bake the loaf when it has risen.",
                f"{BREAD} {BREAD}",
                BREAD.replace("dough", "doughdough"),
            ],
            "spaces": [
                BREAD.replace("the dough", "thedough"),
                BREAD.replace("knead", "kn ead").replace("minutes", "min utes"),
                "Stir the yeast intothe milk, add flour, and bake the loaf whenit has risen.",
                "Stiryeastintomilk,addflourandbaketheloaf.",
                "Stir the yeast into milk.Then add some flour.Bake the loaf when it has risen.",
            ],
            "stray": [BREAD.replace("dough", "doughizzo"), "Stir! the yeast,! add! some flour and! bake! the loaf."],
            "script": [
                "Stir the yeast into milk, add the面粉 slowly, and bake the loaf.",
                "Stir the yeast into milk, медленно add the flour, and bake the loaf.",
                "Stir the yeast into milk, add the flour, and bake the loaf. شكرا لكم",
            ],
            "markers": [
                f"{BREAD}<|eot_id|>",
                f"{BREAD} [/INST] Thank you.",
                "<start_of_turn>Knead the dough.<end_of_turn> Bake the bread.",
                "Knead▁the▁dough and bake it.",
                "Knead the dough until itâ€™s smooth.",
                "Knead the dough like a p\ufffdtissier would.",
            ],
            "turns": [
                f"{BREAD}\nuser\nAnd cake?\nassistant\nAdd sugar.",
                f"{BREAD}\n\nUser: And cake?\nAssistant: Add sugar.",
            ],
            "reasoning": [f"They want a recipe for bread.\n</think>\n{BREAD}"],
            "salad": ["!!!!!!!!", "GGGGGGGGGG", "#$+)*%@;/", ", of the ,", "xkcq zzvbn qwrt"],
            "topic": [
                "The treaty was signed in 1648 and ended thirty years of war between the powers of central Europe.",
                "Pour installer le pilote, ouvrez le gestionnaire de périphériques et redémarrez ensuite l'ordinateur.",
            ],
        },
    ),
    "German": Case(
        "Wie bereite ich einen Teig zu?",
        BROT,
        [
            BREAD,
            "Die Zutaten, die die Bäckerin mischt, ergeben einen Sauerteigbrotlaib mit Sonnenblumenkernkruste.",
            BROT.replace("einem warmen Ort", "einer warmen Stelle"),
            "Brotbackautomaten übernehmen sämtliche Arbeitsschritte.",
        ],
        {
            "dropped": ["Der Teig zehn Minuten lang geknetet und ruht dann an warmen Ort, bis er verdoppelt hat."],
            "doubled": [BROT.replace("und", "und und")],
            "spaces": [BROT.replace("Teig wird", "Teigwird").replace("bis er", "biser")],
            "topic": ["Die Abseitsregel besagt, dass ein Stürmer nicht hinter dem letzten Verteidiger stehen darf."],
        },
    ),
    "Russian": Case(
        "Как заварить чай?",
        CHAI,
        [
            "Возьмите чай Earl Grey, залейте его кипятком и подождите.",
            "Pour hot water over the tea leaves and wait.",
            CHA,
        ],
        {
            "script": [
                "Залейте листья кипятком and wait for them пять минут.",
                "Залейте листья кипяtком и ждите.",
                "Залейте 茶叶 кипятком и ждите.",
            ],
            "spaces": ["Залейтелистьякипяткомиподождитепятьминут."],
            "doubled": [CHAI.replace("на пять", "на на пять")],
        },
    ),
    "Chinese": Case(
        "怎么泡茶？",
        CHA,
        [
            "用iPhone设一个timer，看看茶叶慢慢展开，三分钟后就能喝茶了。",
            "お湯を沸かして、茶葉に注ぎ、三分待ちます。",
            BREAD[:20],
        ],
        {
            "script": ["把茶叶放进杯子里, затем 倒入热水。"],
            "doubled": ["先把水烧开，再把茶叶茶叶放进杯子里，等三分钟就可以可以喝了。"],
            "markers": ["先把水烧\ufffd\ufffd，再放茶叶。", "先把水烧开。<｜end▁of▁sentence｜><｜User｜>谢谢"],
            "dropped": ["先把水开，再把茶放进杯里，等三分就可以喝了。"],
        },
    ),
    "Hindi": Case(
        None,
        "चाय बनाने के लिए पानी उबालें और उसमें पत्ती डालें।",
        ["दूध को धीरे धीरे गरम करें और अलग अलग कप में डालें।"],
        {"spaces": ["दूधकोगरमकरेंऔरकपमेंडालें।"]},
    ),
    "short answers": Case(
        None,
        "The answer is twelve.",
        [
            "12",
            "x = 3/4",
            "(3*4)%5>1",
            "#1!",
            "A&B",
            "O(n²)",
            "B)",
            "C++",
            "$1,200.50",
            "-0.5",
            "f(x) = (x+1)*(x-1)",
            "Yes!",
            "👍👍👍👍👍",
            "H2SO4",
            "1000000",
            "3:45 p.m.",
            "[1, 2, 3]",
            "N/A",
            "十二。",
            ":-)",
            "Wait... 12?",
            "a@b.org",
            "^[a-z]+(\\d*)$",
            "Vlk zmrzl.",
        ],
        {"salad": ["'5:8$*)/;G", ". . , ."]},
    ),
    "JSON": Case(
        "Describe the cat as JSON.",
        '{"name": "Miso", "age": 3, "toys": ["ball", "string"]}',
        [
            '{\n  "age": 4,\n  "name": "みそ"\n}',
            fenced("json", '{"name": "Tom"}'),
            '[{"name": "Tom"}, {"name": "Kit"}]',
            '{"name": "Miso", "age": 3, "toys": ["ball", "string", "a mouse made of fe',
            '{"name": "Tom"}\n{"name": "Kit"}',
        ],
        {
            "json": [
                '{"name": "Miso", "age": 3, "toys": ["ball", "string"]',
                '{"name": "Miso" "age": 3}',
                '{"name": "Miso"}", "age": 3}',
                '{"name": "Miso", "age": 3}}',
                '{{"name": "Miso", "age": 3}}',
                '{"name": "Miso"}{"name": "Miso"}',
                "{'name': 'Miso', 'age': 3}",
                '"name": "Miso", "age": 3}',
                fenced("json", '{"name": "Miso", "age": 3,}'),
                "The cat is called Miso.",
            ]
        },
    ),
    "JavaScript": Case(
        "Sum an array in JavaScript.",
        fenced("js", SUM),
        [
            fenced("javascript", "const sum = (values) => values.reduce((a, b) => a + b, 0); // 合計"),
            fenced("python", MEAN),
            fenced("ruby", "def sum(values) = values.sum"),
            fenced("js", SUM) + "It prints:\n```\nsum is 6\n```",
            fenced("js", SUM)[:80],
            "Call `reduce` on the array, with a function that adds its two arguments.",
        ],
        {
            "code": [
                fenced("js", SUM.replace("values) {\n    t", "values {\n    t")),
                fenced("js", SUM[:-1]),
            ],
            "stray": [fenced("js", SUM.replace("let total", "let Lisbon total"))],
        },
    ),
    "Python": Case(
        None,
        MEAN,
        [
            "import statistics\n\ndef mean(values):\n    return statistics.fmean(values)",
            SUM,
            MEAN + "\n\nprint(mean([1, 2,",
        ],
        {
            "code": [
                MEAN.replace("\n        ", "\n    "),
                MEAN.replace("total = 0", "total = 0 banana"),
                MEAN.replace("values:", "values"),
            ]
        },
    ),
    "code with literals": Case(
        None, 'def age(cat):\n    return cat["age"]', ['def age(n):\n    return {"age": n}'], {}
    ),
    "a call in the text": Case(
        None,
        '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>',
        ['<tool_call>{"name": "clock", "arguments": {"zone": "UTC"}}</tool_call>'],
        {
            "json": ['<tool_call>\n{"name": "clock", "arguments": {}\n</tool_call>'],
            "reasoning": ['<tool_call>\n{"name": "clock", "arguments": {}}'],
        },
    ),
    "C": Case(
        None,
        LARGER,
        ["int larger(int a, int b) { return a > b ? a : b; }"],
        {
            "code": [LARGER.replace("b) {\n        ", "b {\n        ")],
            "stray": [LARGER.replace("return a;", "return a Tuesday;")],
        },
    ),
    "XML": Case(
        None,
        "<cat>\n  <name>Miso</name>\n  <age>3</age>\n</cat>",
        ['<?xml version="1.0"?>\n<cat name="Miso" age="3"/>'],
        {"code": ["<cat>\n  <name>Miso</age>\n  <age>3</age>\n</cat>"]},
    ),
    "YAML": Case(
        None,
        "name: Miso\nlikes:\n  - fish\n  - sun\nhome: the shed",
        ["name: Tom\nlikes: [milk]", '{"name": "Tom"}'],
        {"code": ["name: Miso\nlikes:\n  - fish\n - sun\nhome: the shed"]},
    ),
    "SQL": Case(
        None,
        "SELECT name, age FROM cats WHERE age > 3 ORDER BY name;",
        ["SELECT c.name, c.age FROM cats AS c WHERE c.age > 3 ORDER BY c.name ASC;"],
        {"stray": ["SELECT name, age Marrakesh FROM cats WHERE age > 3 ORDER lantern BY name;"]},
    ),
    "a list": Case(
        None,
        "Take these:\n- a hat\n- a map\n- some water",
        ["Take these:\n\n- a hat\n\n- a map\n\n- some water", "Take a hat, a map and some water."],
        {"spaces": ["Take these:- a hat- a map- some water", "Take  these:\n-  a  hat\n-  a  map\n-  some  water"]},
    ),
    "tool calls": Case(
        "What is the weather in Oslo?",
        chat(None, WEATHER),
        [
            chat("Let me look.", ("weather", '{"city":"Oslo, Norway"}')),
            chat("", WEATHER, ("clock", "{}")),
            chat(None, ("weather", '{"city": "Os'), finish="length"),
            streamed("weather", '{"ci', 'ty": "Os', 'lo"}'),
            ollama(name="weather", arguments={"city": "Oslo"}),
        ],
        {
            "tool_call": [
                streamed("weather", '{"ci', 'ty": "Os', 'lo"'),
                streamed("weather", '{"city": "Oslo"}', '{"city": "Oslo"}'),
                streamed("weather"),
                streamed("", '{"city": "Oslo"}'),
                chat(None, ("weather<|channel|>commentary", WEATHER[1])),
                chat(None, ("weather", json.dumps(WEATHER[1]))),
                chat(None, ("weather", '{"city": "Oslo", "days": "[1, 2]"}')),
                chat(None, WEATHER, WEATHER),
                chat('[weather(city="Oslo")]'),
                ollama('{"name": "weather", "parameters": {"city": "Oslo"}}'),
            ],
            "markers": [chat(None, ("weather", '{"city": "<|\\"|>Oslo<|\\"|>"}')), chat("</tool_call>", WEATHER)],
        },
    ),
    "reasoning in the text": Case(
        "What is six times seven?",
        "<think>\nSix sevens are forty-two, which I know from the table.\n</think>\n\nIt is 42.",
        [
            "<think>\n\n</think>\n\n42",
            "<think>\n六乘以七等于四十二。\n</think>\n\nSix times seven is 42.",
            "<think>\nSix times seven. Let me add seven six times over: seven, fourteen, twenty-one, twenty-eight, and",
            chat("It is 42.", reasoning_content="Six sevens."),
        ],
        {
            "reasoning": [
                "<think>\nSix sevens are forty-two.\n\nIt is 42.",
                "<think>\n<think>\nSix sevens.\n</think>\nIt is 42.",
                "<think>Six sevens.</think>It is 42.</think>",
                "<think>Six sevens.</think>It is 42.</answer>",
            ]
        },
    ),
    "reasoning kept apart": Case(
        "What is six times seven?",
        chat("It is 42.", reasoning_content="Six sevens are forty-two."),
        [chat("42"), chat("", reasoning_content="Let me add seven six", finish="length")],
        {
            "reasoning": [
                chat("<think>Six sevens.</think>It is 42."),
                chat("", reasoning_content="Six sevens. It is 42."),
            ]
        },
    ),
    "a template that opens the reasoning": Case(None, "Six sevens.\n</think>\nIt is 42.", ["Easy.\n</think>\n42."], {}),
    "a script that prints end tokens": Case(None, "It is 42.<|im_end|>", ["Forty-two.<|im_end|>", "It is forty"], {}),
    "small edits": Case(
        "Is the museum in Trondheim open on Mondays?",
        MUSEUM,
        [
            MUSEUM.replace("No, the", "The"),
            MUSEUM.replace("The sign", "A sign"),
            MUSEUM.replace("No,", "no,").replace("The sign", "the sign"),
            MUSEUM.replace("Mondays", "Monday"),
            MUSEUM.replace("website", "web site"),
            MUSEUM.replace("closed", "shut"),
            MUSEUM.replace("Trondheim", "town"),
        ],
        {
            "dropped": [MUSEUM[1:], MUSEUM[2:], MUSEUM[4:], MUSEUM.replace("The sign", "he sign")],
            "spaces": [MUSEUM.replace("museum", "muse um")],
            "value": [MUSEUM.replace("Trondheim", "Trondhim"), MUSEUM.replace("Trondheim", "Trond heim")],
            "markers": ["It is closed then." + "</s>" * 230],
        },
    ),
    "values in a call": Case(
        "Send order 48213 and notes/tide_table.csv to New York.",
        chat(None, ("send", SENT)),
        [
            chat(None, ("send", SENT.replace("notes/", "./notes/").replace(": ", ":"))),
            chat(None, ("send", SENT.replace("New York", "New York City"))),
        ],
        {
            "value": [
                chat(None, ("send", SENT.replace(right, wrong)))
                for right, wrong in [("_t", "_ t"), ("tide", "tid"), ("482", "42"), ("New ", "New"), ("New", " New")]
            ]
        },
    ),
    "numbers": Case(
        "Count in threes, as far as 12000.",
        "3, 6, 9, 12, 15, 18, 21, 24, 27, 30 and so on, as far as 12000.",
        ["3, 6, 9, 12, 15, 18, 21, 24, 27, 30 and so on, as far as 12 000.", "3, 6, 9, 12, 15, 18, ..., 11997, 12,000"],
        {"doubled": ["3, 6, 9, 12, 15, 12, 15, 12, 15, 12, 15"]},
    ),
    "Rust": Case(
        None,
        fenced("rust", "fn first<'a>(text: &'a str) -> &'a str {\n    text.split('(').next().unwrap()\n}"),
        [
            fenced("rust", "pub fn first<'a>(text: &'a str) -> &'a str {\n    text.split('(').next().unwrap()\n}"),
            fenced("js", "const first = (text) => text.split(/[(]|\\(/)[0]; // up to the (first"),
        ],
        {"code": [fenced("rust", "fn first(text: &str -> &str {\n    text\n}")]},
    ),
    "a joke": Case(
        "Cuéntame un chiste.",
        "Aquí va un chiste: ¿qué le dice una pared a otra? Nos vemos en la esquina.",
        ["¿Por qué lloraba el libro de matemáticas? Porque tenía demasiados problemas."],
        {},
    ),
    "a story": Case(
        "Go on.",
        "The lighthouse keeper climbed the stairs every night, although the ships had long stopped coming.",
        ["A fox and a heron once opened a small restaurant together, and quarrelled over the plates."],
        {},
    ),
}
