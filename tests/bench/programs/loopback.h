/* Blocking TCP sockets on 127.0.0.1, without Nagle's delay. The caller owns each descriptor. */
#ifndef VGPU_TESTS_BENCH_LOOPBACK_H
#define VGPU_TESTS_BENCH_LOOPBACK_H

#include <stdint.h>

/* These end the program if they fail. */
int loopback_listen(uint16_t *port);
int loopback_accept(int listener);
int loopback_connect(uint16_t port);

#endif
