"""Access control middleware: only the lab's own pages may call it, and only with the token."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# With any port, since a tunnel may bring the lab to another one. DNS rebinding needs a name of its own.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses a foreign `Host` or `Origin` anywhere, and a request under `/api/` without the token.

    The pages need no token: they hold nothing of the user's, and so a link to a setting can be handed out. The token is
    not a cookie, which a browser would also send to every other port of this machine.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = self._refusal(Request(scope))
        await (PlainTextResponse(refusal, 403) if refusal else self.app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "The lab answers only at 127.0.0.1 and localhost. From another machine, use an SSH tunnel."
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return "The lab answers only its own pages."
        token = request.headers.get("x-token") or request.query_params.get("token", "")
        if request.scope["path"].startswith("/api/") and not secrets.compare_digest(
            token.encode(), self.token.encode()
        ):
            return "This browser lacks the lab's token. It is in the address that “gophernet lab” printed."
        return None
