/* The reasons that Postern gives for not completing a request. Their names are public. */
#pragma once

#include "common/base.h"

enum refusal {
    REFUSAL_NONE,
    REFUSAL_BAD_REQUEST,
    REFUSAL_NOT_ALLOWED,
    REFUSAL_DENIED,
    REFUSAL_ADDRESS_BLOCKED,
    REFUSAL_TOKEN_INVALID,
    REFUSAL_TOKEN_SCOPE,
    REFUSAL_FOREIGN_CREDENTIAL,
    REFUSAL_APPROVAL_DENIED,
    REFUSAL_APPROVAL_TIMEOUT,
    REFUSAL_CONTENT_BLOCKED,
    REFUSAL_SESSION_PAUSED,
    REFUSAL_SESSION_REQUIRED,
    REFUSAL_BODY_TOO_LARGE,
    REFUSAL_HEAD_TOO_LARGE,
    REFUSAL_HOST_MISMATCH,
    REFUSAL_RATE_LIMITED,
    REFUSAL_UPSTREAM_FAILED,
    REFUSAL_UPSTREAM_TLS,
    REFUSAL_SECRET_IN_RESPONSE,
    REFUSAL_UNAVAILABLE,
    REFUSAL_LOGIN_EXPIRED,
    REFUSAL_UPSTREAM_TIMEOUT,
    /* Only ever recorded, because nobody is left to tell. */
    REFUSAL_CLIENT_CLOSED,
    REFUSAL_COUNT,
};

struct refusal_info {
    const char *code; /* as in the Postern-Error header */
    unsigned status;
    const char *proxy_status; /* an error type of RFC 9209 2.3 */
};

const struct refusal_info *refusal_info(enum refusal refusal);
