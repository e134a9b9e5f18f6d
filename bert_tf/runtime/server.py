"""An HTTP server with TF Serving's REST API, OpenAI's embeddings and a route for reranking. It logs no texts."""

import asyncio
import base64
import contextlib
import json
import logging
import re
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import numpy as np
import prometheus_client as prometheus
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from . import rest
from .batcher import Batcher
from .folder import InputError
from .model import as_records
from .task import Answer
from .versions import Version, Versions

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 20  # In a request's body.
MAX_INPUTS = 1024  # In a request. Each of a row's choices counts.
MAX_WAITING = 256  # Requests in the queue.
SECONDS_BETWEEN_LOOKS = 1.0  # For a new version.

Handler = Callable[[Request], Awaitable[dict[str, Any]]]


class Server:
    """The routes, for one model under one name. `app` is the ASGI application."""

    def __init__(self, versions: Versions, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise InputError(f"--model_name is {name!r}. Use only letters, digits, _, . and -.")
        self._versions, self._name = versions, name
        self._registry = registry = prometheus.CollectorRegistry()
        self._seconds = prometheus.Histogram(
            "bert_tf_request_seconds", "The time to answer a request.", ["route", "status"], registry=registry
        )
        batch_sizes = prometheus.Summary("bert_tf_batch_inputs", "The inputs in a batch.", registry=registry)
        self._batcher = Batcher(batch_sizes.observe)
        waiting = prometheus.Gauge(
            "bert_tf_waiting_requests", "The requests in the queue.", registry=registry
        )
        waiting.set_function(lambda: len(self._batcher.waiting))
        version = prometheus.Gauge("bert_tf_model_version", "The version that answers.", registry=registry)
        version.set_function(lambda: versions.current.number)

        routes = [
            self._route("GET", "/health", self.health),
            self._route("GET", "/ready", self.health),  # The port opens only once a model has answered.
            self._route("POST", "/v1/embeddings", self.embeddings),
            self._route("POST", "/v1/rerank", self.rerank),
            Route("/metrics", self.metrics),
        ]
        for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version:int}"):
            routes += [
                self._route("POST", f"{model}:predict", self.predict),
                self._route("GET", f"{model}/metadata", self.metadata),
                self._route("GET", model, self.status),
            ]
        handlers: Any = {HTTPException: _no_such_route, Exception: _internal_error}
        self.app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._watching)

    async def health(self, request: Request) -> dict[str, Any]:
        return {"status": "ok"}

    async def metrics(self, request: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    async def status(self, request: Request) -> dict[str, Any]:
        return rest.status(self._named_version(request).number)

    async def metadata(self, request: Request) -> dict[str, Any]:
        version = self._named_version(request)
        inputs = {name: [value] for name, value in version.example.items()}
        outputs = rest.as_outputs([version.example_answer], version.model.settings.get("top_k"))
        return rest.metadata(self._name, version.number, inputs, outputs)

    async def predict(self, request: Request) -> dict[str, Any]:
        body, version = await _read_json(request), self._named_version(request)
        answers = await self._answer(version, rest.read_inputs(body, version.model.input_names))
        return rest.response(body, rest.as_outputs(answers, version.model.settings.get("top_k")))

    async def embeddings(self, request: Request) -> dict[str, Any]:
        body, version = await _read_json(request), self._versions.current
        if "embedding" not in version.example_answer:
            raise InputError(f"The model {self._name} gives no embeddings.")
        width, encoding = len(version.example_answer["embedding"]), body.get("encoding_format") or "float"
        if body.get("dimensions") not in (None, width):
            raise InputError(f"The model gives {width} dimensions. For fewer, export it with --truncate_dim.")
        if encoding not in ("float", "base64"):
            raise InputError("encoding_format must be float or base64.")
        texts = [body["input"]] if isinstance(body.get("input"), str) else _texts(body, "input")
        data = []
        for index, answer in enumerate(await self._answer(version, texts)):
            vector = answer["embedding"]
            if encoding == "base64":
                vector = base64.b64encode(np.array(vector, "<f4").tobytes()).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        return {"object": "list", "model": self._name, "data": data}

    async def rerank(self, request: Request) -> dict[str, Any]:
        body, version = await _read_json(request), self._versions.current
        if (
            list(version.model.input_names) != ["text", "text_b"]
            or _relevance(version, version.example_answer) is None
        ):
            raise InputError(f"The model {self._name} does not give one score to a pair of texts.")
        documents, top_n = _texts(body, "documents"), body.get("top_n")
        if not isinstance(body.get("query"), str):
            raise InputError("query must be a text.")
        if top_n is not None and not (type(top_n) is int and top_n > 0):
            raise InputError("top_n must be a whole number of 1 or more.")
        if len(body["query"]) * len(documents) > MAX_BYTES:
            raise HTTPException(413, "The query is read with each document, and is too long for so many.")
        answers = await self._answer(version, [(body["query"], document) for document in documents])
        results = [
            {"index": at, "relevance_score": _relevance(version, each)} for at, each in enumerate(answers)
        ]
        results.sort(key=lambda result: result["relevance_score"], reverse=True)
        return {"model": self._name, "results": results[:top_n]}

    async def _answer(self, version: Version, inputs: list[Any]) -> list[Answer]:
        records = list(as_records(inputs[: MAX_INPUTS + 1], version.model))
        if sum(len(record["choices"]) if "choices" in record else 1 for record in records) > MAX_INPUTS:
            raise HTTPException(413, f"The request has over {MAX_INPUTS:,} inputs. Send fewer at once.")
        if len(self._batcher.waiting) >= MAX_WAITING:
            raise HTTPException(429, f"{MAX_WAITING} requests are waiting already. Try again shortly.")
        return await self._batcher.answer(version, records)

    def _named_version(self, request: Request) -> Version:
        version = self._versions.current
        name, number = request.path_params["name"], request.path_params.get("version")
        if ":" in name:  # A GET of NAME:predict looks like a request for a model's status.
            raise HTTPException(400, _malformed(request))
        if name != self._name or number not in (None, version.number):
            wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
            raise HTTPException(404, f"Servable not found for request: {wanted}")
        return version

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        """Turns what `handler` returns or raises into JSON, and times it."""

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                response = _json(await handler(request))
            except InputError as error:
                response = _error(request, 400, str(error))
            except HTTPException as error:
                response = _error(request, error.status_code, error.detail)
            self._seconds.labels(handler.__name__, response.status_code).observe(time.perf_counter() - start)
            return response

        return Route(path, endpoint, methods=[method])

    @contextlib.asynccontextmanager
    async def _watching(self, app: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while self._versions.is_watched:
                await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
                await asyncio.to_thread(self._versions.refresh)

        watcher = asyncio.create_task(watch())
        yield
        watcher.cancel()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --host or --port."
        ) from None


def serve(versions: Versions, name: str, host: str, port: int) -> None:
    """Answers until SIGTERM or Ctrl-C, and then finishes the requests in hand."""
    app, listener = Server(versions, name).app, listen(host, port)
    # A response goes out in two writes, and without this the second would wait 40 ms for the client.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info("Serving %s at http://%s:%d/v1/models/%s", name, host, listener.getsockname()[1], name)
    uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning")).run([listener])


async def _read_json(request: Request) -> dict[str, Any]:
    data = bytearray()
    try:
        async for part in request.stream():
            data += part
            if len(data) > MAX_BYTES:
                raise HTTPException(413, f"The request has over {MAX_BYTES:,} bytes. Send less at once.")
        body = json.loads(data, object_hook=rest.decode_base64)
    except ClientDisconnect:
        raise InputError("The client hung up.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"JSON Parse error: {error}") from None
    if not isinstance(body, dict):
        raise InputError("The request must be a JSON object.")
    return body


def _texts(body: dict[str, Any], key: str) -> list[str]:
    texts = body.get(key)
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise InputError(f"{key} must be a list of one or more texts.")
    return texts


def _relevance(version: Version, answer: Answer) -> Any:
    """A cross-encoder's score, or the probability of the positive one of two labels. None for any other model."""
    settings, by_label = version.model.settings, answer.get("scores") or answer.get("probabilities") or {}
    if len(by_label) == len(settings["labels"]) and len(by_label) in (1, 2):
        return by_label[settings.get("positive_label") or settings["labels"][-1]]
    return answer.get("score")


def _json(body: Any, status: int = 200) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")


def _error(request: Request, status: int, message: str) -> Response:
    """OpenAI's clients look for the message one level deeper than TF Serving's."""
    return _json({"error": {"message": message} if request.url.path == "/v1/embeddings" else message}, status)


def _malformed(request: Request) -> str:
    return f"Malformed request: {request.method} {request.url.path}"


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    status = 400 if request.url.path.startswith("/v1/models") else error.status_code  # As in TF Serving.
    return _error(request, status, _malformed(request))


async def _internal_error(request: Request, error: Exception) -> Response:
    return _error(request, 500, "The model failed. The server's log has the cause.")
