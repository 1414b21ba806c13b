"""A pyzmq ROUTER that computes nothing: it answers each request with the same prepared bytes.

Usage: router_echo.py ENDPOINT REPLY_BYTES. It prints the endpoint that it bound.
"""

import sys

import zmq


def main():
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(sys.argv[1])
    print(socket.last_endpoint.decode(), flush=True)
    reply = bytes(int(sys.argv[2]))
    while True:
        frames = socket.recv_multipart()
        frames[-1] = reply
        socket.send_multipart(frames)


if __name__ == "__main__":
    main()
