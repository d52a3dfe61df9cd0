"""Serves a compiled model from several processes, which hold its weights once between them.

    onednn-ep compile model.onnx -o compiled.onnx
    python examples/serve_with_workers.py compiled.onnx --workers 4
    curl --data-binary @inputs.npz -o outputs.npz http://127.0.0.1:8000

The workers do nothing to share: each opens the model, and the system maps the same pages into all.
So it is the same under gunicorn or uvicorn, and for containers that mount one folder.
"""

import io
import multiprocessing
import os
import signal
import socket
from argparse import ArgumentParser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnxruntime as ort

import onnxruntime_ep_onednn


def answer(session: ort.InferenceSession, request: bytes) -> bytes:
    """Both are .npz files."""
    results = session.run(None, dict(np.load(io.BytesIO(request), allow_pickle=False)))
    names, reply = [output.name for output in session.get_outputs()], io.BytesIO()
    np.savez(reply, **dict(zip(names, results, strict=True)))
    return reply.getvalue()


def work(listener: socket.socket, model: str, threads: int) -> None:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    session = ort.InferenceSession(model, settings, [onnxruntime_ep_onednn.register()])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                request = self.rfile.read(int(self.headers["Content-Length"]))
                status, reply = HTTPStatus.OK, answer(session, request)
            except Exception as error:
                status, reply = HTTPStatus.BAD_REQUEST, f"{error}\n".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    server = HTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    # One write, line end included, so that two workers' lines do not mix.
    print(f"worker {os.getpid()} is ready on port {server.server_address[1]}\n", end="", flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()


def main() -> None:
    parser = ArgumentParser(description="Serves a compiled model from several processes.")
    parser.add_argument("model")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", arguments.port))
    threads = max(1, len(os.sched_getaffinity(0)) // arguments.workers)
    job = listener, arguments.model, threads
    start = multiprocessing.get_context("spawn").Process
    workers = [start(target=work, args=job, daemon=True) for _ in range(arguments.workers)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers end too
    with suppress(KeyboardInterrupt):
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        raise SystemExit("every worker has failed")


if __name__ == "__main__":
    main()
