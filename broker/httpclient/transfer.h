/* One call as libcurl is told it: where it dials, what it trusts and what it sends. */
#pragma once

#include <openssl/x509.h>

#include "broker/httpclient/client.h"
#include "broker/httpclient/libcurl.h"
#include "policy/url.h"

/* What the instance's settings say, at the time when a call starts. */
struct transfer_terms {
    const struct policy *policy;
    X509_STORE *anchors;      /* NULL for plain HTTP */
    const char *via_password; /* NULL while there is none */
    int64_t reuse_limit;      /* no connection older than this is used */
};

/* A zeroed struct can be freed. It does not move while it is open. */
struct transfer {
    CURL *easy;
    struct host dialled; /* the server, its pin or the company's proxy */
    uint16_t dialled_port;
    struct buf body;
    size_t size_limit;

    X509_STORE *anchors;
    struct curl_slist *headers, *connect_to, *resolve;
    char detail[CURL_ERROR_SIZE];
};

MUST_USE bool transfer_open(struct transfer *transfer, const struct http_request *request,
                            const struct url *endpoint, const struct transfer_terms *terms,
                            struct error *err);
/* Says where the name in `dialled` is, so that libcurl asks no resolver. */
void transfer_set_addresses(struct transfer *transfer, const char *addresses);
/* Fills `answer` if the transfer, which ended with `code`, has one. */
MUST_USE bool transfer_result(struct transfer *transfer, CURLcode code, struct http_answer *answer,
                              struct error *err);
void transfer_free(struct transfer *transfer);
