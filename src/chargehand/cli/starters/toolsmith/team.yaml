# The books can only be read one invoice at a time, so the analyst writes a tool that reads many in one turn.
# Ask about another range, and it uses that tool again. `chargehand tools` lists what it has made.
name: toolsmith

routers:
  - rule: {to: analyst, objective: invoice}    # With no planning call.

workers:
  analyst:
    description: Answers questions about invoices.
    instructions: >
      For a job over many invoices, use a tool from the library. If there is none, make one that takes the first and
      the last number and calls invoice_cents for each, and then use it.
    tools: [toolsmith, "books:invoice_cents"]
    evidence: off
