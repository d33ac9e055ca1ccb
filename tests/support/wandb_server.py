"""A stand-in for wandb's server on loopback, which answers as much as the real client asks."""

import gzip
import json
import re
import threading
from base64 import b64encode
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789" * 4
ENTITY = "lab"


@dataclass
class StoredRun:
    about: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def rows(self):
        return [json.loads(self.lines[number]) for number in sorted(self.lines)]

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.about["config"]).items()}

    def curve(self, key):
        return [(row["update"], row[key]) for row in self.rows if key in row]


class WandbServer(ThreadingHTTPServer):
    """
    Attributes:
        runs: By their ids.
        hangs_on: Requests whose path has this text get no answer until the server closes.
        sweep: The definition that agents are given, and ``sweep_runs`` the parameters of the runs still to hand out.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.sweep, self.sweep_runs = {}, {}, {}
        self.refuses, self.hangs_on, self.closing = False, None, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients give up on requests, which is what some tests are about."""

    def answer(self, operation, variables):
        match operation:
            case "UpsertBucket":
                return self._upsert(variables)
            case "RunResumeStatus":
                return {"model": {"id": "p", "name": variables["project"], "bucket": self._status(variables["name"])}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
                return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": json.dumps(self.sweep), "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                return {"agentHeartbeat": {"commands": json.dumps(self._next_commands())}}
            case "RunStoppedStatus":
                return {"project": {"run": {"stopped": False}}}
        viewer = {"id": "u", "entity": ENTITY, "username": "user", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def stream(self, run_id, message):
        run, files = self.runs[run_id], message.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run.lines |= dict(enumerate(history["content"], start=history["offset"]))
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if message.get("complete"):
            run.exit_code = message["exitcode"]

    def _next_commands(self):
        if not self.sweep_runs:
            return []
        run_id, parameters = self.sweep_runs.popitem()
        arguments = {key: {"value": value} for key, value in parameters.items()}
        return [{"type": "run", "run_id": run_id, "program": self.sweep["program"], "args": arguments}]

    def _upsert(self, variables):
        name = variables.get("name") or variables["id"]
        run = self.runs.setdefault(name, StoredRun())
        run.about |= {key: value for key, value in variables.items() if value is not None}
        project = {"id": "p", "name": run.about["project"], "entity": {"id": "e", "name": ENTITY}}
        bucket = {"id": name, "name": name, "displayName": run.about.get("displayName"), "project": project}
        return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run.lines)}, "inserted": True}}

    def _status(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        return {
            "id": name,
            "name": name,
            "config": run.about.get("config", "{}"),
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.lines),
            "historyTail": json.dumps([json.dumps(row) for row in run.rows[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        if server.hangs_on is not None and server.hangs_on in self.path:
            server.closing.wait()
        elif server.refuses or self.headers["Authorization"] != f"Basic {b64encode(f'api:{KEY}'.encode()).decode()}":
            self._reply(401, {"errors": [{"message": "permission denied"}]})
        elif self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
            self._reply(200, {"data": server.answer(operation, request.get("variables"))})
        else:
            if self.path.endswith("/file_stream"):
                server.stream(self.path.split("/")[-2], json.loads(body))
            self._reply(200, {})

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._reply(200, {})

    def log_message(self, *_):
        """Keeps the tests' output free of requests."""

    def _reply(self, status, contents):
        body = json.dumps(contents).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
