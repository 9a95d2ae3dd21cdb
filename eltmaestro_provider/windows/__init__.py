"""Window arithmetic. Pure and half-open: the clock and the history are arguments."""
