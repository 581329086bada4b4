"""An HTTP server on loopback that accepts every POST. It prints its port."""

import socket

import uvloop
from aiohttp import web


async def accept(request: web.Request) -> web.Response:
    await request.read()
    return web.Response(status=204)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = web.Application()
    app.router.add_post("/", accept)
    web.run_app(
        app, sock=listener, print=None, access_log=None, backlog=1024, loop=uvloop.new_event_loop()
    )
