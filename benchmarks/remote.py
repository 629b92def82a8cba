"""How much a command fetches over HTTP, from single runs."""

from benchmarks.bench import row, table


def remote(bench):
    from tests.servers import WebServer

    table("Command, over HTTP on loopback", "Input", "Bytes fetched", "Requests", "Time")
    with WebServer(bench.folder) as server:
        for text, name in [("ls", "bert"), ("size", "bert"), ("verify", "bert"), ("ls", "keras")]:
            url = f"{server.url}/{bench.input(name).relative_to(bench.folder)}"
            server.requests, server.bytes_sent = [], 0
            cost = bench.once(bench.command(text, url))
            seconds = f"{cost.seconds:.2f} s" if bench.measured(f"`{text}` on {name}, over HTTP", cost) else None
            row(f"`{text}`", name, f"{server.bytes_sent:,}", len(server.requests), seconds)
