"""The made-up API of the tutorial. It accepts one key, and carelessly repeats what it was sent."""

from http.server import BaseHTTPRequestHandler, HTTPServer


class BillingApi(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        header = self.headers.get("Authorization")
        is_valid = header == "Bearer sk-made-up-key-123"
        self.send_response(200 if is_valid else 401)
        self.end_headers()
        self.wfile.write(f"{'accepted' if is_valid else 'rejected'}: {header}\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


HTTPServer(("127.0.0.1", 8099), BillingApi).serve_forever()
