"""The request and reply of the Responses API, as OpenAI, Azure and gateways in front of them speak it."""
