class RequestParts:
    """The parts of a request for which no candidate frees quota twice."""
