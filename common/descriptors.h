/* The descriptors that Postern's processes hand to each other. */
#pragma once

/* Where a process that the supervisor or the launcher starts finds its channel. */
#define CHANNEL_FD 3

/* The purpose of a listening socket that the proxy is given. */
enum listener_kind {
    LISTENER_PROXY,   /* the proxy protocol; with a session, also the agent's API */
    LISTENER_CAPTURE, /* connections that were meant for an upstream */
    LISTENER_DNS,     /* a datagram socket for the stub resolver */
    LISTENER_RESETS,  /* a raw socket that sees connections to ports with no listener fail */
    LISTENER_BARRIER, /* a socket to a run's launcher: see proxy/io/barrier.h */
    LISTENER_PROBES,  /* /healthz, /readyz and /metrics */
};

/* In place of a host, this marks a listener whose address the stub resolver may give for any name.
 */
#define LISTENER_ANY_NAME "*"
