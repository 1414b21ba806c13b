/* The least that any ZeroMQ service can do: sleep until a message comes, then publish it unchanged.
 * Nothing is copied, parsed or allocated.
 *
 * Usage: relay SAMPLES ESTIMATES. It prints the endpoints that it bound. With -DSPIN=1 it never sleeps.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

#ifndef SPIN
#define SPIN 0
#endif

static void *bound(void *context, int kind, const char *endpoint) {
    void *socket = zmq_socket(context, kind);
    char name[256];
    size_t size = sizeof name;
    if (zmq_bind(socket, endpoint) != 0) {
        perror(endpoint);
        exit(1);
    }
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, name, &size);
    printf("%s ", name);
    return socket;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    void *context = zmq_ctx_new();
    void *samples = bound(context, ZMQ_SUB, argv[1]);
    void *estimates = bound(context, ZMQ_PUB, argv[2]);
    zmq_setsockopt(samples, ZMQ_SUBSCRIBE, "", 0);
    puts("");
    fflush(stdout);

    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (;;) {
        if (zmq_msg_recv(&frame, samples, SPIN ? ZMQ_DONTWAIT : 0) >= 0)
            zmq_msg_send(&frame, estimates, zmq_msg_more(&frame) ? ZMQ_SNDMORE : 0);
        else if (SPIN)
            sched_yield();
        else
            return 1;
    }
}
