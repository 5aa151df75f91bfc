"""An OpenAI-style server whose behaviour a test changes with one statement."""

SERVER = """#!/usr/bin/env python3
import http.server, json, os, time
held = []
AT_START
class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_): pass
    def do_GET(self): self.reply({"data": [{"id": "tiny"}]})
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = "The moon pulls on the oceans, and the water gathers in two bulges that move around the planet."
        seconds, pause, finish, usage = 0, 0, "stop", {"prompt_tokens": 9, "completion_tokens": 18}
        if request.get("response_format"): text = '{"cause": "the moon"}'
        CHANGE
        time.sleep(seconds)
        if not request.get("stream"):
            return self.reply({"choices": [{"message": {"content": text}, "finish_reason": finish}], "usage": usage})
        self.send_response(200); self.end_headers()
        for word in text.split():
            self.wfile.write(b"data: %s\\n\\n" % json.dumps({"choices": [{"delta": {"content": word + " "}}]}).encode())
            time.sleep(pause)
    def reply(self, body):
        self.send_response(200); self.end_headers(); self.wfile.write(json.dumps(body).encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["BISECT_PORT"])), Handler).serve_forever()
"""


def mock_engine(change="pass", at_start="pass"):
    return SERVER.replace("CHANGE", change).replace("AT_START", at_start)
