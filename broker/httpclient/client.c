#include "broker/httpclient/client.h"

#include <openssl/err.h>
#include <sys/queue.h>

#include "broker/httpclient/transfer.h"
#include "certs/anchors.h"
#include "certs/roots.h"
#include "common/cares.h"
#include "common/dns_settings.h"
#include "common/fd_watch.h"
#include "common/file.h"
#include "common/quantity.h"
#include "common/timer.h"
#include <dlfcn.h>
#include <openssl/pem.h>

#define LIBRARY "libcurl.so.4"
#define ADDRESSES_LIFETIME (30 * CLOCK_SECOND)
#define ADDRESSES_MAX 16
#define CONNECTION_LIFETIME (CLOCK_SECOND * 60 * 10)
/* network.trust and the system's roots both go to the proxy in one message. */
#define TRUST_MAX MIB
#define ROOTS_MAX (2 * MIB)

struct resolved_name {
    char *addresses;
    int64_t until;
};

struct http {
    struct event_base *loop;
    LIST_HEAD(, http_call) calls;
    struct secret *(*via_password)(void *context);
    void *via_context;

    /* These change together, at a reload. */
    const struct policy *policy;
    struct buf trust, roots;
    X509_STORE *anchors;  /* made from those two at the first call that needs them */
    struct table names;   /* of struct resolved_name */
    int64_t reloaded_at;  /* 0 if never; no older connection is reused */
    struct dns_stamp dns; /* a change of these files counts as a reload */

    CURLM *multi; /* NULL until the first call */
    struct fd_watch watch;
    struct event *timer;
};

struct http_call {
    struct http *http;
    LIST_ENTRY(http_call) link;
    http_done_fn *done;
    void *context;

    struct host host;
    struct cares *resolver;
    struct transfer transfer;
    bool is_running; /* in the multi handle */
    struct event *timer;
    struct error err; /* the failure to report when the timer fires */
};

static void detach(struct http_call *call)
{
    if (call->is_running)
        libcurl.multi_remove_handle(call->http->multi, call->transfer.easy);
    LIST_REMOVE(call, link);
    timer_free(call->timer);
}

static void free_call(struct http_call *call)
{
    cares_free(call->resolver);
    transfer_free(&call->transfer);
    mem_free(call);
}

/* Without a response, the call's error says why. */
static void finish(struct http_call *call, const struct http_response *response)
{
    if (!response && call->host.name[0])
        error_format_prefix(&call->err, "cannot call %s", call->host.name);
    detach(call);
    call->done(call->context, response ?: &(struct http_response){&call->err, .body = SPAN("")});
    free_call(call);
}

static void on_call_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    finish(context, NULL);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct http *http = context;
    int events = (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
    int count;

    libcurl.multi_socket_action(http->multi, events ? fd : CURL_SOCKET_TIMEOUT, events, &count);
    ERR_clear_error();
    for (CURLMsg *message; (message = libcurl.multi_info_read(http->multi, &count));) {
        struct http_call *call = NULL;
        struct http_response response = {0};
        libcurl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        bool has_response =
            transfer_result(&call->transfer, message->data.result, &response, &call->err);
        finish(call, has_response ? &response : NULL);
    }
}

static int on_curl_socket(CURL *easy, curl_socket_t fd, int what, void *context, void *unused)
{
    (void)easy, (void)unused;
    fd_watch_set(context, fd, what & CURL_POLL_IN, what & CURL_POLL_OUT);
    return 0;
}

static int on_curl_timer(CURLM *multi, long delay, void *timer)
{
    (void)multi;
    if (delay < 0)
        event_del(timer);
    else
        timer_set(timer, delay);
    return 0;
}

struct libcurl libcurl;

static bool find_functions(void *library)
{
#define X(name) REQUIRE(libcurl.name = dlsym(library, "curl_" #name));
    LIBCURL_FUNCTIONS(X)
#undef X
    return true;
}

/*
 * To link libcurl would load 19 more libraries at every start, and add about 5 ms to each `postern
 * run`, though few runs make an HTTP call. It allocates with mem.h, so its memory is wiped.
 */
static bool libcurl_load(struct error *err)
{
    static bool is_loaded;
    if (is_loaded)
        return true;

    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library || !find_functions(library))
        return FAIL(err, "cannot load " LIBRARY ": %s; install libcurl", dlerror());
    CURLcode code = libcurl.global_init_mem(CURL_GLOBAL_DEFAULT, mem_alloc, mem_free, mem_resize,
                                            mem_strdup, mem_array);
    is_loaded = code == CURLE_OK;
    return is_loaded || FAIL(err, "cannot start libcurl: %s", libcurl.easy_strerror(code));
}

static bool open_multi(struct http *http, struct error *err)
{
    TRY(libcurl_load(err));
    http->multi = mem_check(libcurl.multi_init());
    http->watch = (struct fd_watch){http->loop, on_ready, http};
    http->timer = mem_check(evtimer_new(http->loop, on_ready, http));
    libcurl.multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, on_curl_socket);
    libcurl.multi_setopt(http->multi, CURLMOPT_SOCKETDATA, &http->watch);
    libcurl.multi_setopt(http->multi, CURLMOPT_TIMERFUNCTION, on_curl_timer);
    libcurl.multi_setopt(http->multi, CURLMOPT_TIMERDATA, http->timer);
    return true;
}

/* `addresses` is NULL if the peer is an address. */
static void run(struct http_call *call, const char *addresses)
{
    if (addresses)
        transfer_set_addresses(&call->transfer, addresses);
    libcurl.easy_setopt(call->transfer.easy, CURLOPT_PRIVATE, call);
    if (libcurl.multi_add_handle(call->http->multi, call->transfer.easy) != CURLM_OK)
        log_fatal("libcurl cannot take another call");
    call->is_running = true;
}

static void free_name(void *value)
{
    struct resolved_name *known = value;
    if (known)
        mem_free(known->addresses);
    mem_free(known);
}

/* In the form that CURLOPT_RESOLVE takes. */
static char *format_addresses(const struct ares_addrinfo_node *node)
{
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; node && i < ADDRESSES_MAX; node = node->ai_next, i++) {
        struct address address;
        char text[ADDRESS_TEXT_SIZE];
        if (!address_from_socket(&address, NULL, node->ai_addr))
            continue;
        address_format(&address, text);
        buf_printf(&list, address.family == AF_INET6 ? "%s[%s]" : "%s%s", buf_len(&list) ? "," : "",
                   text);
    }
    return span_dup(buf_span(&list));
}

static void on_addresses(void *context, const struct ares_addrinfo_node *nodes, int status)
{
    struct http_call *call = context;
    const char *name = call->transfer.peer.name;
    if (status == ARES_EDESTRUCTION)
        return;
    if (!nodes) {
        error_format(&call->err, "cannot resolve %s: %s", name, ares_strerror(status));
        timer_set(call->timer, 0);
        return;
    }
    struct resolved_name *known = NEW(struct resolved_name);
    *known = (struct resolved_name){format_addresses(nodes), clock_steady() + ADDRESSES_LIFETIME};
    free_name(table_remove(&call->http->names, span_of(name)));
    table_put(&call->http->names, span_of(name), known);
    run(call, known->addresses);
}

/* libcurl's own resolver takes no server, and blocks the loop when a call is cancelled. */
static bool resolve(struct http_call *call, struct error *err)
{
    const char *name = call->transfer.peer.name;
    /* The operator wrote the name, so the search list applies, as `vault` in a cluster needs. */
    struct cares_options options = {call->http->policy->network.resolver, .uses_system = true};

    call->resolver = cares_new(call->http->loop, &options, err);
    if (!call->resolver)
        return FAIL_WITHIN(err, "cannot resolve %s", name);
    cares_lookup(call->resolver, name, on_addresses, call);
    return true;
}

static bool dial(struct http_call *call, struct error *err)
{
    const struct http *http = call->http;
    const struct host *host = &call->transfer.peer;
    const struct resolved_name *known = table_get(&http->names, span_of(host->name));

    if (host->is_address)
        run(call, NULL);
    else if (host_is_local(host))
        run(call, "127.0.0.1,[::1]");
    else if (known && clock_steady() < known->until)
        run(call, known->addresses);
    else
        return resolve(call, err);
    return true;
}

static void follow_dns(struct http *http)
{
    struct dns_stamp now = dns_stamp_now();
    if (dns_stamp_equal(&now, &http->dns))
        return;
    http->dns = now;
    table_free(&http->names, free_name);
    http->reloaded_at = http->multi ? clock_steady() : 0;
}

static bool begin(struct http_call *call, const struct http_request *request, struct error *err)
{
    struct http *http = call->http;
    struct url url;
    TRY(url_parse(&url, span_of(request->url), err));
    call->host = url.host;
    /* P2: no secret goes over a network in the clear. */
    bool is_public = request->is_public && !request->secret_header && !request->secret_body;
    TRY(is_public || url_check_confidential(&url, http->policy, err));
    follow_dns(http);
    TRY(http->multi || open_multi(http, err));
    if (url.scheme == SCHEME_HTTPS && !http->anchors)
        http->anchors = anchors_new(buf_span(&http->trust), buf_span(&http->roots));

    struct transfer_settings settings = {
        .policy = http->policy,
        .anchors = http->anchors,
        .via_password = http->via_password ? http->via_password(http->via_context) : NULL,
        .reuse_limit = CONNECTION_LIFETIME,
    };
    if (http->reloaded_at)
        settings.reuse_limit = MIN(settings.reuse_limit, clock_steady() - http->reloaded_at);
    TRY(transfer_open(&call->transfer, request, &url, &settings, err));
    return dial(call, err);
}

struct http_call *http_start(struct http *http, const struct http_request *request,
                             http_done_fn *done, void *context)
{
    struct http_call *call = NEW(struct http_call);
    call->http = http;
    call->done = done;
    call->context = context;
    call->timer = mem_check(evtimer_new(http->loop, on_call_timer, call));
    LIST_INSERT_HEAD(&http->calls, call, link);

    int64_t time_limit = request->time_limit ?: HTTP_DEFAULT_TIME_LIMIT;
    AUTO_BUF struct buf limit_text = {0};
    quantity_format_duration(&limit_text, time_limit);
    error_format(&call->err, "it gave no answer within %s", buf_text(&limit_text));
    timer_set(call->timer, time_limit);
    if (!begin(call, request, &call->err))
        timer_set(call->timer, 0);
    return call;
}

void http_cancel(struct http_call *call)
{
    if (!call)
        return;
    detach(call);
    free_call(call);
}

struct http *http_new(struct event_base *loop)
{
    struct http *http = NEW(struct http);
    http->loop = loop;
    return http;
}

static void forget_settings(struct http *http)
{
    buf_free(&http->trust);
    buf_free(&http->roots);
    X509_STORE_free(TAKE(http->anchors));
    table_free(&http->names, free_name);
}

void http_configure(struct http *http, const struct policy *policy, struct span trust,
                    struct span roots)
{
    forget_settings(http);
    http->policy = policy;
    http->reloaded_at = http->multi ? clock_steady() : 0;
    buf_add(&http->trust, trust);
    buf_add(&http->roots, roots);
}

void http_set_via_password(struct http *http, struct secret *(*get)(void *context), void *context)
{
    http->via_password = get;
    http->via_context = context;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    for (struct http_call *next, *call = LIST_FIRST(&http->calls); call; call = next) {
        next = LIST_NEXT(call, link);
        http_cancel(call);
    }
    if (http->multi)
        libcurl.multi_cleanup(http->multi);
    fd_watch_free(&http->watch);
    timer_free(http->timer);
    forget_settings(http);
    mem_free(http);
}

/* The certificates that this client and the proxy trust */

/* P5: only certificates are passed on: such a file often holds a private key as well. */
static bool add_certificates(struct buf *out, struct span pem)
{
    BIO *in = mem_check(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    BIO *copy = mem_check(BIO_new(BIO_s_mem()));
    char no_password[] = "";

    for (X509 *found; (found = PEM_read_bio_X509(in, NULL, NULL, no_password)); X509_free(found))
        PEM_write_bio_X509(copy, found);
    bool is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();

    char *text = NULL;
    size_t len = (size_t)BIO_get_mem_data(copy, &text);
    buf_add(out, span_make(text, len));
    BIO_free(copy);
    BIO_free(in);
    return is_whole && len > 0;
}

static bool read_trust(const struct network *network, struct buf *out, struct error *err)
{
    for (size_t i = 0; i < network->trust.count; i++) {
        AUTO_BUF struct buf pem = {0};
        TRY(file_read(network->trust.items[i], TRUST_MAX, &pem, err));
        if (!add_certificates(out, buf_span(&pem)))
            return FAIL(err, "%s has no certificate, or a damaged one; save them as PEM",
                        network->trust.items[i]);
        if (buf_len(out) > TRUST_MAX)
            return FAIL(err, "the files hold over %zu bytes; list only your own CAs", TRUST_MAX);
    }
    return true;
}

static bool read_roots(struct buf *out, struct error *err)
{
    AUTO_FREE char *path = roots_find(err);
    return path && (!*path || file_read(path, ROOTS_MAX, out, err));
}

bool http_read_trust(const struct policy *policy, struct buf *trust, struct buf *roots,
                     struct error *err)
{
    TRY(read_roots(roots, err));
    return read_trust(&policy->network, trust, err) || FAIL_WITHIN(err, "network.trust");
}
