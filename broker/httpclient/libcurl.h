/*
 * libcurl, loaded at the broker's first HTTP call. To link it would load 19 more libraries at every
 * start, and add about 5 ms to each `postern run`, though few runs make such a call. It allocates
 * with mem.h, so its memory is wiped.
 */
#pragma once

#include <curl/curl.h>

#include "common/error.h"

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

/* libcurl.easy_init is curl_easy_init, and so on, once libcurl_load has succeeded. */
extern struct libcurl {
#define X(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses): a name */
    LIBCURL_FUNCTIONS(X)
#undef X
} libcurl;

MUST_USE bool libcurl_load(struct error *err);
