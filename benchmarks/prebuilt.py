"""What searches of published versions cost, and two real ones.

python benchmarks/prebuilt.py archives [TRIALS]   1,000 archives of 50 MB on a local server
python benchmarks/prebuilt.py source [TRIALS]     200 commits of C, with a release at every fifth
python benchmarks/prebuilt.py gap                 2,400 tags on a local server, of which 2,000 in a row have no download
python benchmarks/prebuilt.py llama.cpp MODEL     conda-forge's llama.cpp, with a GGUF file
python benchmarks/prebuilt.py ollama MODEL        conda-forge's ollama, with a GGUF file
"""

import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.history import Repo, git
from support.published import FileServer, script, tar

ARCHIVES, MEGABYTES, COMMITS = 1000, 50, 200
COMPLETE_WITH_FLASH_ATTENTION = """\
bin=$(dirname "$(command -v llama-server)")  # a worker's own llama-completion must not stand in for a missing one
program=$(command -v "$bin/llama-completion" || echo "$bin/llama-cli")
$program -m $BISECT_MODEL_MAIN -p "The capital of France is" -n 4 --temp 0 -c 256 -t 1 -no-cnv -fa
"""
ASK_FOR_LOG_PROBABILITIES = """\
export OLLAMA_HOST=127.0.0.1:$BISECT_PORT OLLAMA_MODELS=$BISECT_CACHE OLLAMA_NO_CLOUD=1
ollama serve 2>server.log &
until ollama list >/dev/null 2>&1; do sleep 0.1; done
echo "FROM $BISECT_MODEL_MAIN" >Modelfile
ollama show toy >/dev/null 2>&1 || ollama create toy 2>>server.log || exit 125
curl -sf $OLLAMA_HOST/api/generate -d '{"model": "toy", "prompt": "The capital of France is", "raw": true,
  "stream": false, "logprobs": true, "options": {"num_predict": 2, "num_ctx": 256, "num_thread": 1, "temperature": 0}
}' >reply.json || exit 125
cat reply.json
grep -q '"logprob"' reply.json || { echo "error: the reply has no log-probabilities" >&2; exit 1; }
"""


def search(spec, *flags, **env):
    command = [sys.executable, "-m", "bisector", "run", "-", "--json", *flags]
    done = subprocess.run(command, input=json.dumps(spec), env=os.environ | env, capture_output=True, text=True)
    job = json.loads(done.stdout)
    if not job["result"]:
        sys.exit(job["error"])
    return job


def tagged(folder, count):
    repo = Repo(folder / "repo")
    tags = "".join(f"create refs/tags/b{n} {sha}\n" for n, sha in enumerate(repo.line([{}] * count)))
    git(repo.path, "update-ref", "--stdin", input=tags.encode())
    return repo


def gap(folder, culprit):
    published = [*range(200), *range(2200, 2400)]
    files = {f"/b{number}/toy": script(f"exit {int(number >= published[culprit])}") for number in published}
    with FileServer(files) as server:
        spec = {"download": server.url + "/{version}/toy", "source": str(tagged(folder, 2400).path), "repro": "toy"}
        job = search(spec | {"good": "b0", "bad": "b2399"}, BISECTOR_HOME=str(folder / "home"))
    right = job["result"]["culprit"]["id"] == f"b{published[culprit]}"
    return f"right: {right}; {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB; {job['cost']}"


def archives(folder, culprit):
    padding = tar({"weights.bin": random.randbytes(MEGABYTES * 10**6)})

    def send(request):
        number = int(re.search(r"\d+", request.path)[0])
        # A tar file without its closing blocks, which takes a header and one block of content, and then another.
        content = tar({"bin/toy": script(f"exit {int(number >= culprit)}")})[:1024] + padding
        request.send_file(content, tag=str(number))

    repo = tagged(folder, ARCHIVES)
    with FileServer({f"/b{number}.tar": send for number in range(ARCHIVES)}) as server:
        spec = {"download": server.url + "/{version}.tar", "source": str(repo.path), "repro": "toy"}
        job = search(spec | {"good": "b0", "bad": f"b{ARCHIVES - 1}"}, BISECTOR_HOME=str(folder / "home"))
    right = job["result"]["culprit"]["id"] == f"b{culprit}"
    return f"right: {right}; downloads begun: {len(server.gets('.tar'))}; {job['cost']}"


def source(folder, culprit):
    repo, log = Repo(folder / "repo"), folder / "builds"
    codes = [
        f"int step = {number};\nint main(void) {{ return {int(number >= culprit)}; }}\n"
        for number in range(COMMITS + 1)
    ]
    shas = repo.line([{"toy.c": code} for code in codes])
    for number in range(0, COMMITS + 1, 5):
        git(repo.path, "tag", f"v1.{number // 5}", shas[number])
        subprocess.run(["cc", "-xc", "-", "-o", folder / "toy"], input=codes[number], text=True, check=True)
        (folder / f"v1.{number // 5}.tgz").write_bytes(tar({"bin/toy": (folder / "toy").read_bytes()}, "gz"))
    building = {"repo": str(repo.path), "build": f"echo >>{log}; cc toy.c -o toy"}
    spec = {"download": f"{folder}/{{version}}.tgz", "source": building, "repro": "toy"}
    job = search(spec | {"good": "v1.0", "bad": f"v1.{COMMITS // 5}"}, BISECTOR_HOME=str(folder / "home"))
    right = (job["result"]["culprit"]["inner"] or {}).get("id") == shas[culprit]
    return f"right: {right}; compiled: {len(log.read_text())}; {job['cost']}"


def real(engine, model):
    spec = {
        "llama.cpp": {"good": "5649", "bad": "9222", "repro": COMPLETE_WITH_FLASH_ATTENTION},
        "ollama": {"good": "0.24.0", "bad": "0.6.2", "repro": ASK_FOR_LOG_PROBABILITIES},
    }[engine]
    job = search(spec | {"conda": engine, "models": {"main": {"path": os.path.abspath(model)}}}, "--sandbox")
    result = job["result"]
    print(result["summary"], f"{job['progress']['candidates']} candidates;", job["cost"])
    for sample in filter(None, result["evidence"].values()):
        print(f"{sample['candidate']}: {sample['reason']}\n    {sample['text'][-300:]}")


def main(name, argument="5"):
    if name in ("llama.cpp", "ollama"):
        return real(name, argument)
    if name == "gap":  # the first tag after the gap, for which every tag in it must be asked about
        with tempfile.TemporaryDirectory() as folder:
            return print(gap(Path(folder), 200))
    measure, count = {"archives": (archives, ARCHIVES - 1), "source": (source, COMMITS)}[name]
    for culprit in random.Random(0).sample(range(1, count + 1), int(argument)):
        with tempfile.TemporaryDirectory() as folder:
            print(f"culprit {culprit}:", measure(Path(folder), culprit), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
