"""The lab's routes and its HTTP server."""

import inspect
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from gophernet.wording import option

from .guard import Guard
from .jobs import Job, Workers
from .messages import controls_of, unusable_setting
from .uploads import MEGABYTE, TABLES, Uploads, room_for
from .views import backprop, columns, photos, plane, playground, tanh
from .views.own_data import OwnData
from .views.saved_runs import SavedRuns

DEFAULT_PORT = 8642  # fixed, so that a link to a setting works on another person's machine
MAX_UPLOAD_BYTES = TABLES.file_bytes
MAX_PICTURE_BYTES = 40 * MEGABYTE  # inside a request, a picture is text, and so a third larger

_PAGES = Path(__file__).with_name("pages")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# A report holds users' text, so it gets an origin of its own, from which the token is out of reach.
_REPORT_POLICY = {"Content-Security-Policy": "sandbox allow-scripts; frame-ancestors 'none'"}


class Lab(uvicorn.Server):
    """The server for the runs in `out`. It holds its port from the start, and answers once `open` is called."""

    def __init__(self, out: Path, port: int | None = None) -> None:
        self.socket = _listen(port)
        self.port, self.token = self.socket.getsockname()[1], secrets.token_urlsafe(24)
        self.scratch = tempfile.TemporaryDirectory(prefix="gophernet-lab-", ignore_cleanup_errors=True)
        uploads = Uploads(Path(self.scratch.name))
        self.workers = Workers(uploads.by_name)
        routes = [*_api(self.workers, uploads, out), *_pages()]
        app = Guard(Starlette(routes=routes), self.token)
        plain: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False, "log_config": None}
        super().__init__(uvicorn.Config(app, access_log=False, **plain))

    @property
    def address(self) -> str:
        """What to open in a browser."""
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    def open(self) -> None:
        """Answer requests until Ctrl-C, or until `should_exit` is set."""
        with self.socket, self.workers.pool:
            self.run([self.socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.workers.cancel_all()
        await super().shutdown(sockets)
        self.scratch.cleanup()


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise OSError(f"Port {port} is taken or not allowed. Let {option('port', 0)} pick a free one.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's last part waits 40 ms
    return listener


def _api(workers: Workers, uploads: Uploads, out: Path) -> list[Route]:
    own_data, runs = OwnData(uploads, out), SavedRuns(uploads, out)
    own_photos = photos.Photos(out)

    def start(request: Request, function: Callable[[Job], Any], job: Job) -> AsyncIterator[bytes]:
        if workers.full:
            raise HTTPException(429, "The lab is busy. Close some of its tabs, and try again.")
        return workers.run(function, job, request.is_disconnected)

    def answer(request: Request, function: Callable[[Job], Any], job: Job) -> Response:
        return StreamingResponse(start(request, function, job), media_type="application/x-ndjson")

    def action(name: str, function: Callable[[Any, Job], Any], max_bytes: int = MEGABYTE) -> Route:
        """Calls `function(asked, job)`, where `asked` is the request's JSON as the type that it is annotated with."""
        decoder = msgspec.json.Decoder(inspect.signature(function).parameters["asked"].annotation)
        controls = controls_of(decoder.type)

        async def endpoint(request: Request) -> Response:
            try:
                asked = decoder.decode(await _body(request, max_bytes))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise HTTPException(400, unusable_setting(error)) from error
            return answer(request, partial(function, asked), Job(controls))

        return Route(f"/api/{name}", endpoint, methods=["POST"])

    async def ping(_: Request) -> Response:
        return Response()  # on no thread, so that a busy lab answers too

    async def upload(request: Request) -> Response:
        name = request.query_params.get("name", "")
        content = await _body(request, room_for(name).file_bytes)
        return answer(request, lambda _: uploads.add(name, content), Job())

    async def report(request: Request) -> Response:
        lines = start(request, lambda _: runs.report(request.path_params["run"]), Job())
        outcome = msgspec.json.decode(b"".join([line async for line in lines]) or b"{}")
        if "result" not in outcome:
            raise HTTPException(404, outcome.get("error"))
        return HTMLResponse(outcome["result"], headers=_REPORT_POLICY)

    return [
        action("tanh", tanh.train),
        action("playground", playground.Playground().frame),
        action("playground/formulas", playground.formulas),
        action("playground/sets", plane.thumbnails),
        action("playground/columns", partial(columns.as_points, uploads)),
        action("backprop", backprop.walk),
        action("data/understand", own_data.understand),
        action("data/train", own_data.train),
        action("data/cancel", own_data.cancel),
        action("photos/shrink", photos.shrink, MAX_PICTURE_BYTES),
        action("photos/prepare", own_photos.prepare, MAX_PICTURE_BYTES),
        action("photos/train", own_photos.train, MAX_UPLOAD_BYTES),
        action("photos/saved", own_photos.saved),
        action("photos/answer", own_photos.answer, MAX_PICTURE_BYTES),
        action("runs", runs.list_runs),
        action("runs/form", runs.form),
        action("runs/answer", runs.answer, MAX_PICTURE_BYTES),
        action("runs/files", runs.answer_files),
        Route("/api/ping", ping),
        Route("/api/upload", upload, methods=["POST"]),
        Route("/api/report/{run}", report),
    ]


async def _body(request: Request, max_bytes: int) -> bytearray:
    too_large = HTTPException(413, f"The lab takes up to {max_bytes // MEGABYTE} MB here. The command line takes more.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    content = bytearray()
    try:
        async for part in request.stream():
            content += part
            if len(content) > max_bytes:
                raise too_large
    except ClientDisconnect as error:
        raise HTTPException(400, "The request broke off.") from error
    return content


def _pages() -> list[Route]:
    """One route for each file, so that no request names a path."""

    def page(path: Path) -> Route:
        async def endpoint(_: Request) -> Response:
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

        return Route("/" + path.relative_to(_PAGES).as_posix().removesuffix("index.html"), endpoint)

    return [page(path) for path in _PAGES.rglob("*") if path.suffix in _MEDIA_TYPES]
