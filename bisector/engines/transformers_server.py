"""An OpenAI-style server around `generate`, for the transformers recipe. Its arguments are NAME=VALUE options.

It runs in a candidate's environment, so it imports nothing of Bisector, and must suit old releases too.
"""

from __future__ import annotations

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import torch
import transformers

SAMPLING = ("top_p", "top_k", "repetition_penalty")  # a request may set these too


class NoTemplate(Exception):
    pass


class Engine:
    def __init__(self, folder: str, options: dict[str, Any]) -> None:
        """An option goes to `generate` if that knows it, and otherwise to `from_pretrained`."""
        known = {*vars(transformers.GenerationConfig()), "cache_implementation"}
        self.options = {name: options.pop(name) for name in known & set(options)}
        device = options.pop("device")
        # The default changed in 5.0, from float32 to the model's own type.
        dtype = options.pop("dtype", options.pop("torch_dtype", "float32" if device == "cpu" else "auto"))
        renamed = tuple(map(int, transformers.__version__.split(".")[:2])) >= (4, 56)
        options["dtype" if renamed else "torch_dtype"] = getattr(torch, dtype, dtype)
        trusted = options.get("trust_remote_code", False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
        if "device_map" not in options:
            self.model.to(device)
        print(f"[INFO] The model is on device={self.model.device}", flush=True)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        inputs = self._encode(request).to(self.model.device)
        wanted = request.get("top_logprobs") or int(request.get("logprobs") or 0)
        limit = request.get("max_tokens") or request.get("max_completion_tokens") or 128
        options = {"max_new_tokens": limit, **{name: request[name] for name in SAMPLING if name in request}}
        if (temperature := request.get("temperature")) is not None:
            options.update({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False})
        # `generate` gives scores only after penalties and temperature, so take them as they leave the model.
        steps: list[Any] = []

        def keep(_: Any, __: Any, output: Any) -> None:
            if wanted:
                steps.append(output.logits[0, -1].clone())

        hook = self.model.register_forward_hook(keep)
        transformers.set_seed(request.get("seed", 0))
        try:
            generated = self.model.generate(
                inputs["input_ids"], attention_mask=inputs["attention_mask"], **{**options, **self.options}
            )
        finally:
            hook.remove()
        tokens = generated[0, inputs["input_ids"].shape[1] :].tolist()
        ends = self.model.generation_config.eos_token_id
        stopped = bool(tokens) and tokens[-1] in (ends if isinstance(ends, list) else [ends])
        text = self.tokenizer.decode(tokens[:-1] if stopped else tokens)
        choice: dict[str, Any]
        choice = {"message": {"role": "assistant", "content": text}} if "messages" in request else {"text": text}
        if wanted and len(steps) == len(tokens) and self.options.get("num_beams", 1) == 1:
            choice["logprobs"] = {
                "content": [self._describe(token, steps[n], wanted) for n, token in enumerate(tokens)]
            }
        return {"choices": [{"index": 0, **choice, "finish_reason": "stop" if stopped else "length"}]}

    def _encode(self, request: dict[str, Any]) -> Any:
        if "messages" not in request:
            return self.tokenizer(request["prompt"], return_tensors="pt")
        if not getattr(self.tokenizer, "chat_template", None):
            raise NoTemplate("the model has no chat template")
        tools = {"tools": request["tools"]} if "tools" in request else {}
        text = self.tokenizer.apply_chat_template(
            request["messages"], tokenize=False, add_generation_prompt=True, **tools
        )
        return self.tokenizer(text, add_special_tokens=False, return_tensors="pt")

    def _describe(self, token: int, logits: Any, count: int) -> dict[str, Any]:
        logprobs = logits.float().log_softmax(-1)

        def entry(number: int) -> dict[str, Any]:
            return {"token": self.tokenizer.decode([number]), "logprob": logprobs[number].item()}

        return {**entry(token), "top_logprobs": [entry(number) for number in logprobs.topk(count).indices.tolist()]}


def serve(engine: Engine, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply(200, {"data": [{"id": "main"}]})

        def do_POST(self) -> None:
            try:
                self.reply(200, engine.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            except NoTemplate as error:
                self.reply(400, {"error": {"message": str(error)}})

        def reply(self, status: int, body: dict[str, Any]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(HTTPServer):
        def handle_error(self, request: Any, client_address: Any) -> None:
            raise  # as in a script of the user's, an exception ends the run with its traceback

    Server(("127.0.0.1", port), Handler).serve_forever()


def _value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


if __name__ == "__main__":
    given = {name: _value(text) for name, _, text in (word.partition("=") for word in sys.argv[1:])}
    serve(Engine(os.environ["BISECT_MODEL_MAIN"], given), int(os.environ["BISECT_PORT"]))
