#include "ipc/refusal.h"

static const struct refusal_info refusals[REFUSAL_COUNT] = {
    [REFUSAL_NONE] = {"", 0, ""},
    [REFUSAL_BAD_REQUEST] = {"bad_request", 400, "http_request_error"},
    [REFUSAL_NOT_ALLOWED] = {"not_allowed", 403, "http_request_denied"},
    [REFUSAL_DENIED] = {"denied", 403, "http_request_denied"},
    [REFUSAL_ADDRESS_BLOCKED] = {"address_blocked", 403, "destination_ip_prohibited"},
    [REFUSAL_TOKEN_INVALID] = {"token_invalid", 403, "http_request_denied"},
    [REFUSAL_TOKEN_SCOPE] = {"token_scope", 403, "http_request_denied"},
    [REFUSAL_FOREIGN_CREDENTIAL] = {"foreign_credential", 403, "http_request_denied"},
    [REFUSAL_APPROVAL_DENIED] = {"approval_denied", 403, "http_request_denied"},
    [REFUSAL_APPROVAL_TIMEOUT] = {"approval_timeout", 403, "http_request_denied"},
    [REFUSAL_CONTENT_BLOCKED] = {"content_blocked", 403, "http_request_denied"},
    [REFUSAL_SESSION_PAUSED] = {"session_paused", 403, "http_request_denied"},
    [REFUSAL_SESSION_REQUIRED] = {"session_required", 407, "http_request_denied"},
    [REFUSAL_BODY_TOO_LARGE] = {"too_large", 413, "http_request_error"},
    [REFUSAL_HEAD_TOO_LARGE] = {"too_large", 431, "http_request_error"},
    [REFUSAL_HOST_MISMATCH] = {"host_mismatch", 421, "http_request_error"},
    [REFUSAL_RATE_LIMITED] = {"rate_limited", 429, "http_request_error"},
    [REFUSAL_UPSTREAM_FAILED] = {"upstream_failed", 502, "destination_unavailable"},
    [REFUSAL_UPSTREAM_TLS] = {"upstream_tls", 502, "tls_protocol_error"},
    [REFUSAL_SECRET_IN_RESPONSE] = {"secret_in_response", 502, "http_response_content_coding"},
    [REFUSAL_UNAVAILABLE] = {"unavailable", 503, "proxy_internal_error"},
    [REFUSAL_LOGIN_EXPIRED] = {"login_expired", 503, "proxy_configuration_error"},
    [REFUSAL_UPSTREAM_TIMEOUT] = {"upstream_timeout", 504, "http_response_timeout"},
    [REFUSAL_CLIENT_CLOSED] = {"client_closed", 400, "http_request_error"},
};

const struct refusal_info *refusal_info(enum refusal refusal)
{
    return &refusals[refusal < REFUSAL_COUNT ? refusal : REFUSAL_UNAVAILABLE];
}
