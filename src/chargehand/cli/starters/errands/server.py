"""A shop on this machine, with a login and an order form. It prints each order that it takes."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import parse_qsl

PORT = 8642
PASSWORD = "open-sesame-42"
COOKIE = f"session={token_hex(16)}"
ITEMS = ("Toaster", "Kettle", "Lamp")
LOGIN = """<form method="post" action="/login">
<label>Password <input type="password" name="password"></label> <button>Sign in</button></form>"""
ORDER = f"""<form method="post" action="/order">
<label>Item <select name="item">{"".join(f"<option>{item}" for item in ITEMS)}</select></label>
<label>Quantity <input name="quantity"></label> <button>Order</button></form>"""
orders: list[str] = []


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, ORDER if self.is_signed_in() else LOGIN)

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        if self.path == "/login" and form.get("password") == PASSWORD:
            self.reply(303, "", {"Location": "/", "Set-Cookie": f"{COOKIE}; HttpOnly; SameSite=Lax"})
        elif not self.is_signed_in():
            self.reply(403, f"<p>That is not the password.</p>{LOGIN}")
        elif form.get("item") not in ITEMS or not form.get("quantity", "").isdecimal():
            self.reply(400, f"<p>Give the quantity as a number.</p>{ORDER}")
        else:
            orders.append(f"Order {len(orders) + 1001}: {form['quantity']} x {form['item']}")
            print(orders[-1], flush=True)
            self.reply(200, f"<p>Thank you. {orders[-1]}.</p>")

    def is_signed_in(self) -> bool:
        return COOKIE in self.headers.get("Cookie", "")

    def reply(self, status: int, body: str, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(f"<!doctype html><title>Shop</title>{body}".encode())

    def log_message(self, format: str, *args: object) -> None:
        """Only orders are printed."""


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Shop) as server:
        print(f"The shop is at http://127.0.0.1:{PORT}/", flush=True)
        server.serve_forever()
