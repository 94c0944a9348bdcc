/* Sets libcurl's options for one call: its route, its trust anchors and its message. */
#pragma once

#include <openssl/x509.h>

#include "broker/httpclient/client.h"
#include "broker/httpclient/libcurl.h"
#include "policy/url.h"

/* The instance's settings at the time when a call starts. */
struct transfer_settings {
    const struct policy *policy;
    X509_STORE *anchors;               /* NULL for plain HTTP */
    const struct secret *via_password; /* NULL while there is none */
    int64_t reuse_limit;               /* no connection older than this is used */
};

/* A zeroed struct can be freed. It does not move while it is open. */
struct transfer {
    CURL *easy;
    struct host peer; /* the server, its pin or the company's proxy */
    uint16_t peer_port;
    struct buf body;
    struct secret *secret_body; /* the whole response, unless the call is public */
    bool is_public;
    size_t size_limit;

    X509_STORE *anchors;
    struct curl_slist *headers, *connect_to, *resolve;
    char detail[CURL_ERROR_SIZE];
};

MUST_USE bool transfer_open(struct transfer *transfer, const struct http_request *request,
                            const struct url *url, const struct transfer_settings *settings,
                            struct error *err);
/* Gives the addresses of `peer`, so that libcurl asks no resolver. */
void transfer_set_addresses(struct transfer *transfer, const char *addresses);
/* Fills `response` if the transfer, which ended with `code`, has one. */
MUST_USE bool transfer_result(struct transfer *transfer, CURLcode code,
                              struct http_response *response, struct error *err);
void transfer_free(struct transfer *transfer);
