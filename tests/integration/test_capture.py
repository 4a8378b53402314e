"""`capture.record`, with the providers' real SDKs and a mock server on the loopback interface."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

import anthropic
import openai
import pytest
from google import genai

from cacheledger import capture
from cacheledger.cli.demo.bodies import TokenCounts, make_anthropic_stream
from support.builders import (
    SECRET,
    get_token_counts,
    make_chat_completion,
    make_gemini_response,
    make_message,
    make_openai_response,
    make_record,
)
from support.project import Project

USER_MESSAGES = [{"role": "user", "content": SECRET}]
TOOLS = [{"name": "look_up", "description": SECRET, "input_schema": {"type": "object"}}]


class MockProviderHandler(BaseHTTPRequestHandler):
    """Stores the request body on the server, and sends its `response_body`: a list as a stream, and else as JSON."""

    def do_POST(self):
        self.server.request_body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = self.server.response_body
        if isinstance(body, list):
            content_type = "text/event-stream"
            text = "".join(f"event: {event.get('type', '')}\ndata: {json.dumps(event)}\n\n" for event in body)
        else:
            content_type = "application/json"
            text = json.dumps(body)
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    @override
    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockProviderHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def call_anthropic(url, request):
    response = anthropic.Anthropic(base_url=url, api_key="dummy").messages.create(**request)
    return list(response) if request.get("stream") else response


def call_openai(url, request):
    client = openai.OpenAI(base_url=url, api_key="dummy")
    endpoint = client.chat.completions if "messages" in request else client.responses
    return endpoint.create(**request)


def call_google(url, request):
    with genai.Client(api_key="dummy", http_options={"base_url": url}) as client:
        return client.models.generate_content(**request)


ANTHROPIC_REQUEST = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 9,
    "system": SECRET,
    "tools": TOOLS,
    "messages": USER_MESSAGES,
}
SEARCH_CALL = {
    "type": "web_search_call",
    "id": "w",
    "status": "completed",
    "action": {"type": "search", "query": SECRET},
}
SDK_CASES = {
    "anthropic": (call_anthropic, ANTHROPIC_REQUEST, make_message(20, 900, 80, 5), "anthropic"),
    "anthropic-stream": (
        call_anthropic,
        ANTHROPIC_REQUEST | {"stream": True},
        make_anthropic_stream("1" * 20, "claude-sonnet-4-6", TokenCounts(20, 900, 80, 5)),
        "anthropic",
    ),
    "openai-chat": (
        call_openai,
        {"model": "gpt-4o", "messages": [{"role": "system", "content": SECRET}, *USER_MESSAGES]},
        make_chat_completion(920, 5, cached_tokens=900),
        "openai",
    ),
    "openai-responses": (
        call_openai,
        {"model": "gpt-6.1-sol", "instructions": SECRET, "input": SECRET},
        make_openai_response(920, 5) | {"output": [SEARCH_CALL]},
        "openai",
    ),
    "google": (
        call_google,
        {
            "model": "gemini-3.8-flash",
            "contents": SECRET,
            "config": genai.types.GenerateContentConfig(system_instruction=SECRET),
        },
        make_gemini_response(
            920, 5, cachedContentTokenCount=900, promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 10}]
        ),
        "google",
    ),
}
COMPARED_COLUMNS = (
    *("cost_usd", "prefix_key", "provider", "model", "tenant"),
    *("response_id", "web_searches", "input_audio_tokens", "drift"),
)


@pytest.mark.parametrize(("call_sdk", "arguments", "response_body", "provider"), SDK_CASES.values(), ids=SDK_CASES)
def test_record_omits_text_and_prices_like_full_response(
    project, mock_provider, tmp_path, call_sdk, arguments, response_body, provider
):
    mock_provider.response_body = response_body
    response = call_sdk(mock_provider.url, arguments)

    assert capture.record(project.directory / "logs/{date}/calls.jsonl", response, request=arguments, tenant="acme")

    (log_path,) = (project.directory / "logs").rglob("*.jsonl")
    assert "swordfish" not in log_path.read_text()
    (captured,) = project.preview_marts()["request_costs"].to_dicts()
    expected = Project(tmp_path / "full").price_response(
        response_body, provider, captured["timestamp"].isoformat(), request=mock_provider.request_body
    )
    assert get_token_counts(captured) == get_token_counts(expected)
    for column in COMPARED_COLUMNS:
        assert captured.get(column) == expected.get(column), column
    assert captured["cost_usd"] is not None
    assert captured["prefix_key"] is not None


def test_record_never_interleaves_lines_across_threads_and_processes(project):
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
from cacheledger import capture
body = {"model": "gpt-4o", "usage": {"prompt_tokens": 1}}
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(lambda _: capture.record(sys.argv[1], body, route="r" * 9000), range(200)))
assert "polars" not in sys.modules
"""
    command = [sys.executable, "-c", script, project.directory / "logs/calls.jsonl"]
    writers = [subprocess.Popen(command) for _ in range(3)]

    assert [writer.wait() for writer in writers] == [0, 0, 0]
    marts = project.preview_marts()
    assert len(marts["request_costs"]) == 600
    assert marts["rejects"].is_empty()


def test_record_logs_errors_without_raising_or_quoting_text(project, caplog):
    log_path = project.write_file("logs/calls.jsonl", "")

    outcomes = [
        capture.record(log_path / "under-a-file", make_message()),
        capture.record(log_path, SECRET),
        capture.record(None, make_message()),
    ]

    assert outcomes == [False] * 3
    assert len(caplog.records) == 3
    assert log_path.read_text() == ""
    assert "swordfish" not in caplog.text


def test_record_writes_call_with_invalid_request_and_unknown_label(project):
    capture.record(project.directory / "logs/calls.jsonl", make_record()["response"], request=[object()], team="blue")

    assert project.preview_marts()["request_costs"].select("prefix_key", "tags").rows() == [(None, '{"team":"blue"}')]
