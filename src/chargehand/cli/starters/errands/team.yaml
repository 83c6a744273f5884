# A clerk signs in to the shop in server.py and orders from it. The order waits for a person's approval.
# Start the shop first. It prints each order that it takes, so that you can see that there is only one.
name: errands
supervise: false

workers:
  clerk:
    description: Buys things in the shop.
    instructions: Use one tool at a time, with the refs on the page. Sign in with the secret named password.
    evidence: off
    tools:
      - browser:
          hosts: ["127.0.0.1:8642"]
          allow: ["http://127.0.0.1:8642/login"]
          secrets: {password: open-sesame-42}  # For a real site, write "${SHOP_PASSWORD}".

plan:
  - id: buy
    worker: clerk
    objective: Open http://127.0.0.1:8642/, sign in, order 2 kettles, and report the order's number.
    allowed_tools: [browser_open, browser_type, browser_select, browser_click]
