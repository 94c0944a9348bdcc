/* Sets libcurl's options for one call: its route, its trust anchors and its message. */
#pragma once

#include <openssl/x509.h>

#include "broker/httpclient/client.h"
#include "policy/url.h"
#include <curl/curl.h>

#define LIBCURL_FUNCTIONS(X) \
    X(global_init_mem)       \
    X(easy_init)             \
    X(easy_setopt)           \
    X(easy_getinfo)          \
    X(easy_strerror)         \
    X(easy_cleanup)          \
    X(slist_append)          \
    X(slist_free_all)        \
    X(multi_init)            \
    X(multi_setopt)          \
    X(multi_add_handle)      \
    X(multi_remove_handle)   \
    X(multi_socket_action)   \
    X(multi_info_read)       \
    X(multi_cleanup)

/* libcurl.easy_init is curl_easy_init, and so on, once client.c has loaded the library. */
extern struct libcurl {
#define X(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses): a name */
    LIBCURL_FUNCTIONS(X)
#undef X
} libcurl;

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
