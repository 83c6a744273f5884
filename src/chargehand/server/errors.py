"""The errors with which the service refuses a caller. A plain ConfigError is a bad request."""

from chargehand.contracts.errors import ChargehandError


class ServiceError(ChargehandError):
    """An error whose message is fit for a caller: it names nothing on the server."""


class RunNotFound(ServiceError):
    """The service has no such run."""


class StateConflict(ServiceError):
    """The run is not in a state for what was asked."""


class RequestTooLarge(ServiceError):
    """The request's body is over the size limit."""


class QueueFull(ServiceError):
    """The queue has no room for another run."""


class ServiceUnavailable(ServiceError):
    """The server is stopping, or its store is unreachable."""
