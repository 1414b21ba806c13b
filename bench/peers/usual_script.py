"""What an engineer writes without Peterka: pyzmq, msgpack and padasip's RLS, with 8 parameters.

Usage: usual_script.py SAMPLES ESTIMATES. It prints the endpoints that it bound.
"""

import sys
import time

import msgpack
import numpy as np
import padasip
import zmq

NA, NB = 4, 3


def main():
    context = zmq.Context()
    samples, estimates = context.socket(zmq.SUB), context.socket(zmq.PUB)
    estimates.sndhwm = 20_000
    samples.bind(sys.argv[1])
    estimates.bind(sys.argv[2])
    samples.subscribe(b"")
    print(samples.last_endpoint.decode(), estimates.last_endpoint.decode(), flush=True)
    streams = {}
    while True:
        topic, payload = samples.recv_multipart()
        sample = msgpack.unpackb(payload)
        if topic not in streams:
            streams[topic] = padasip.filters.FilterRLS(NA + NB + 1, mu=0.999, w="zeros"), np.ones(NA + NB + 1)
        rls, x = streams[topic]
        rls.adapt(sample["y"], x)
        x[1:-1] = x[:-2]
        x[0], x[NA] = sample["y"], sample["u"]
        estimate = {
            "t": sample["t"],
            "sent": time.time(),
            "pred": float(rls.predict(x)),
            "theta": rls.w.tolist(),
            "cov": rls.R.tolist(),
        }
        estimates.send_multipart([b"estimate/" + topic + b"/", msgpack.packb(estimate)])


if __name__ == "__main__":
    main()
