/* The first thing that each executable does. */
#pragma once

/*
 * Forbids core dumps and tracing, ignores SIGPIPE, makes sure that descriptors 0 to 2 are open,
 * and has OpenSSL, libevent and jansson wipe what they free.
 * Call it before any of them is used.
 */
void process_harden(void);

/* Raises the soft limit on descriptors to the hard one. Not for a process that starts agents. */
void process_allow_descriptors(void);
