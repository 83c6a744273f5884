name: shop
workers:
  clerk:
    description: Handles refunds.
    tools: ["jobs:refund"]
