#include "broker/httpclient/transfer.h"

#include <openssl/ssl.h>

#define RETRY_AFTER_MAX (24 * 60 * 60)
#define PROXY_WANTS_PASSWORD 407
/* CURLOPT_CA_CACHE_TIMEOUT, which headers before 7.87 lack, as those versions lack the cache. */
#define OPTION_CA_CACHE_TIMEOUT ((CURLoption)(CURLOPTTYPE_LONG + 321))

/* An option that libcurl does not take may be a guard, so the call is then not made. */
#define SET(option, value)                                                                        \
    TRY(libcurl.easy_setopt(transfer->easy, CURLOPT_##option, value) == CURLE_OK ||               \
        FAIL(err, "libcurl does not take " #option "; install version 7.80 or later, built with " \
                  "OpenSSL"))

static void append(struct curl_slist **list, const char *text)
{
    *list = mem_check(libcurl.slist_append(*list, text));
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    (void)size;
    struct transfer *transfer = context;
    if (count > transfer->size_limit - buf_len(&transfer->body))
        return 0;
    buf_add(&transfer->body, span_make(bytes, count));
    return count;
}

static CURLcode on_tls_context(CURL *easy, void *context, void *anchors)
{
    (void)easy;
    SSL_CTX_set1_cert_store(context, anchors);
    SSL_CTX_set_keylog_callback(context, NULL); /* libcurl obeys SSLKEYLOGFILE */
    return CURLE_OK;
}

/* P2: the server is verified for its name, which libcurl does by default, against these alone. */
static bool set_trust(struct transfer *transfer, X509_STORE *anchors, struct error *err)
{
    X509_STORE_up_ref(anchors);
    transfer->anchors = anchors;
    /* Or libcurl keeps the first store that it meets, and puts it in place of a later one. */
    libcurl.easy_setopt(transfer->easy, OPTION_CA_CACHE_TIMEOUT, 0L);
    SET(CAINFO, NULL);
    SET(CAPATH, NULL);
    SET(SSL_CTX_FUNCTION, on_tls_context);
    SET(SSL_CTX_DATA, anchors);
    SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    SET(SSL_SESSIONID_CACHE, 0L);
    return true;
}

static bool set_via(struct transfer *transfer, const struct via *via, const struct secret *password,
                    struct error *err)
{
    AUTO_BUF struct buf url = {0};
    transfer->peer = via->host;
    transfer->peer_port = via->port;
    buf_add_text(&url, "http://");
    host_format_authority(&url, &via->host, via->port);
    SET(PROXY, buf_text(&url));
    SET(NOPROXY, "");
    if (!via->user)
        return true;
    if (!password)
        return FAIL(err, "the password of network.via has not been read");
    SET(PROXYUSERNAME, via->user);
    /* libcurl keeps a copy for as long as the connection lasts. */
    SET(PROXYPASSWORD, secret_reveal(password).ptr);
    return true;
}

static bool set_route(struct transfer *transfer, const struct url *url,
                      const struct transfer_settings *settings, struct error *err)
{
    const struct pin *pin = policy_pin(settings->policy, &url->host, url->port);
    const struct via *via = &settings->policy->network.via;
    if (!pin && !host_is_local(&url->host) && via_carries(via, &url->host))
        return set_via(transfer, via, settings->via_password, err);

    AUTO_BUF struct buf line = {0};
    transfer->peer = pin ? pin->host : url->host;
    transfer->peer_port = pin && pin->port ? pin->port : url->port;
    buf_add_text(&line, "::");
    host_format_authority(&line, &transfer->peer, transfer->peer_port);
    append(&transfer->connect_to, buf_text(&line));
    SET(CONNECT_TO, transfer->connect_to);
    SET(PROXY, "");
    return true;
}

/* P2: libcurl gets the URL as it was parsed here, so the two cannot differ about its host. */
static bool set_url(struct transfer *transfer, const struct url *url, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s://", scheme_name(url->scheme));
    host_format_authority(&text, &url->host, url->port);
    buf_add(&text, url->rest);
    SET(URL, buf_text(&text));
    return true;
}

static bool add_header(struct transfer *transfer, const char *header, struct error *err)
{
    if (header && strpbrk(header, "\r\n"))
        return FAIL(err, "a header would have a line break in it");
    if (header)
        append(&transfer->headers, header);
    return true;
}

/* libcurl gets copies of the secret header and body here. They are wiped in transfer_free. */
static bool set_message(struct transfer *transfer, const struct http_request *request,
                        struct error *err)
{
    struct span body = request->secret_body ? secret_reveal(request->secret_body) : request->body;

    append(&transfer->headers, "Expect:");
    if (request->secret_header)
        TRY(add_header(transfer, secret_reveal(request->secret_header).ptr, err));
    for (size_t i = 0; i < HTTP_HEADERS_MAX; i++)
        TRY(add_header(transfer, request->headers[i], err));
    SET(HTTPHEADER, transfer->headers);
    SET(USERAGENT, "postern/" POSTERN_VERSION);
    SET(CUSTOMREQUEST, request->method);
    if (body.len || (request->method && request->method[0] == 'P')) {
        SET(POSTFIELDSIZE, (long)body.len);
        SET(COPYPOSTFIELDS, body.len ? body.ptr : "");
    }
    return true;
}

bool transfer_open(struct transfer *transfer, const struct http_request *request,
                   const struct url *url, const struct transfer_settings *settings,
                   struct error *err)
{
    /* libcurl counts whole seconds, and reads 0 as no limit. */
    long reuse_seconds = (long)(settings->reuse_limit / CLOCK_SECOND) - 1;

    transfer->easy = mem_check(libcurl.easy_init());
    transfer->size_limit = request->size_limit ?: HTTP_DEFAULT_SIZE_LIMIT;
    transfer->is_public = request->is_public;
    SET(NOSIGNAL, 1L);
    SET(NETRC, (long)CURL_NETRC_IGNORED);
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* nghttp2's memory would not be wiped */
    SET(FRESH_CONNECT, (long)(reuse_seconds < 1));
    SET(MAXLIFETIME_CONN, MAX(reuse_seconds, 1));
    SET(ERRORBUFFER, transfer->detail);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, transfer);
    return (url->scheme == SCHEME_HTTP || set_trust(transfer, settings->anchors, err)) &&
           set_route(transfer, url, settings, err) && set_url(transfer, url, err) &&
           set_message(transfer, request, err);
}

void transfer_set_addresses(struct transfer *transfer, const char *addresses)
{
    AUTO_FREE char *line =
        mem_format("%s:%u:%s", transfer->peer.name, transfer->peer_port, addresses);
    append(&transfer->resolve, line);
    libcurl.easy_setopt(transfer->easy, CURLOPT_RESOLVE, transfer->resolve);
}

static long read_number(const struct transfer *transfer, CURLINFO what)
{
    long number = 0;
    libcurl.easy_getinfo(transfer->easy, what, &number);
    return number;
}

/* libcurl's detail can quote the server, so it is shown only for a failed verification. */
static bool explain(const struct transfer *transfer, CURLcode code, struct error *err)
{
    long tunnel_status = read_number(transfer, CURLINFO_HTTP_CONNECTCODE);
    if (tunnel_status >= 300)
        return FAIL(err, "the proxy of network.via answered %ld%s", tunnel_status,
                    tunnel_status == PROXY_WANTS_PASSWORD ? "; check its user and password" : "");
    if (code == CURLE_WRITE_ERROR)
        return FAIL(err, "the response is over %zu bytes", transfer->size_limit);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return FAIL(err, "%s; a private CA belongs under network.trust", transfer->detail);
    return FAIL(err, "%s", libcurl.easy_strerror(code));
}

bool transfer_result(struct transfer *transfer, CURLcode code, struct http_response *response,
                     struct error *err)
{
    if (code != CURLE_OK)
        return explain(transfer, code, err);

    curl_off_t seconds = 0;
    libcurl.easy_getinfo(transfer->easy, CURLINFO_RETRY_AFTER, &seconds);
    if (!transfer->is_public) {
        response->secret_body = transfer->secret_body =
            secret_new_unlocked(buf_span(&transfer->body));
        buf_free(&transfer->body);
    }
    const char *body = buf_text(&transfer->body);
    response->status = (unsigned)read_number(transfer, CURLINFO_RESPONSE_CODE);
    response->body = span_make(body, buf_len(&transfer->body));
    response->retry_after = MIN(MAX(seconds, 0), RETRY_AFTER_MAX) * CLOCK_SECOND;
    return true;
}

void transfer_free(struct transfer *transfer)
{
    if (!transfer->easy)
        return;
    libcurl.easy_cleanup(transfer->easy);
    libcurl.slist_free_all(transfer->headers);
    libcurl.slist_free_all(transfer->connect_to);
    libcurl.slist_free_all(transfer->resolve);
    X509_STORE_free(transfer->anchors);
    secret_unref(transfer->secret_body);
    buf_free(&transfer->body);
}
