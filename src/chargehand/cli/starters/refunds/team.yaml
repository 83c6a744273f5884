# A refund waits for a person's approval. If a later step fails, what was done is undone, the latest first.
# To see that, change the item to `lamp`, which the warehouse refuses, or use `chargehand rollback ID`.
name: refunds
supervise: false
on_failure: rollback

workers:
  clerk:
    description: Refunds orders.
    tools: ["shop:refund"]
    evidence: off
  warehouse:
    function: shop:restock
    effect: once
    undo: shop:unstock

plan:
  - {id: pay, worker: clerk, objective: Refund 1900 cents on order A7, scope: A7}
  - {id: stock, worker: warehouse, objective: Take the item back, inputs: {item: kettle}, after: pay}
