/* A request as rules see it. */
#pragma once

#include "common/host.h"

#define TARGET_PATH_MAX (8 * KIB)

enum scheme {
    SCHEME_HTTPS,
    SCHEME_HTTP,
    SCHEME_TCP,
    SCHEME_COUNT,
};

const char *scheme_name(enum scheme scheme);
/* 443, 80, or 0 for tcp. */
uint16_t scheme_default_port(enum scheme scheme);

/* Takes a scheme's name in any case; wss and ws stand for https and http. */
MUST_USE bool scheme_parse(enum scheme *scheme, struct span name);

/* TRACE and its twin TRACK, whose answer is the request with its secret. No rule allows them. */
bool method_is_refused(struct span method);

struct target {
    struct span method; /* as it was sent; CONNECT for tcp */
    enum scheme scheme;
    struct host host;
    uint16_t port;
    struct span path; /* as it was sent, without the query; empty for tcp */
};

/*
 * Fails unless the request can be judged unambiguously: the method is a token, and the path starts
 * with a slash and has no control character, space, '?', '#' or dot segment in any spelling, and
 * at most TARGET_PATH_MAX bytes. The error does not repeat the path.
 */
MUST_USE bool target_check(const struct target *target, struct error *err);
