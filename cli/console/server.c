/*
 * The console's web server. It serves the page, the latest records of the audit log, and a few
 * calls of the admin API, which it forwards to the instance's admin socket.
 */
#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/types.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "cli/console/console.h"
#include "cli/console/page.h"
#include "cli/console/recent.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"
#include "ipc/message.h"
#include "ipc/port.h"
#include "policy/url.h"

#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 10U
#define BODY_MAX KIB
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
#define RECENT_PATH "/v1/recent/"
/* Between two reads of the audit log while no page asks for it. */
#define LOG_POLL_INTERVAL CLOCK_SECOND

/* Where the console listens, and whom it lets in: by Host, by Origin and by the login token. */

#define CONSOLE_TOKEN_LENGTH 40

struct console_auth {
    struct port port;
    X509 *cert; /* NULL for plain HTTP */
    char *url;  /* with no trailing slash */
    char token[CONSOLE_TOKEN_LENGTH + 1];
};

/* A request's head. A header that is absent is NULL. */
struct console_request {
    const char *method, *host, *origin, *authorization;
    bool is_public; /* it asks for a file of the page, which holds no data */
};

struct console_refusal {
    unsigned status;
    const char *code, *message;
};

#define HTTP_PORT 80

static bool cert_has_name(X509 *cert, const struct host *host)
{
    if (host->is_address)
        return X509_check_ip(cert, host->address.bytes, host->address.family == AF_INET ? 4 : 16,
                             0) == 1;
    return X509_check_host(cert, host->name, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
}

/* Stops DNS rebinding: a site that points its name at this address is refused. */
static bool is_own_host(const struct console_auth *auth, const char *authority)
{
    struct host host, own;
    uint16_t port, own_port;
    struct error ignored;

    REQUIRE(host_parse_authority(&host, &port, span_of(authority), &ignored));
    if (auth->cert)
        return cert_has_name(auth->cert, &host);
    REQUIRE(host_parse_authority(&own, &own_port, span_of(auth->port.bound), &ignored));
    return (port ?: HTTP_PORT) == own_port &&
           (strcmp(host.name, own.name) == 0 || strcmp(host.name, "localhost") == 0);
}

static const char *scheme_of(const struct console_auth *auth)
{
    return auth->cert ? "https://" : "http://";
}

/* Stops cross-site requests. Browsers send Origin with every method but GET and HEAD. */
static bool is_own_origin(const struct console_auth *auth, const struct console_request *request)
{
    if (!request->origin)
        return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
    struct span origin = span_of(request->origin);
    return span_take_prefix(&origin, span_of(scheme_of(auth))) &&
           span_equal_nocase(origin, span_of(request->host));
}

static bool has_token(const struct console_auth *auth, const char *authorization)
{
    struct span given = span_of(authorization);
    return span_take_prefix_nocase(&given, SPAN("Bearer ")) && given.len == CONSOLE_TOKEN_LENGTH &&
           CRYPTO_memcmp(given.ptr, auth->token, CONSOLE_TOKEN_LENGTH) == 0;
}

/* NULL if the request may go on. */
static const struct console_refusal *console_auth_check(const struct console_auth *auth,
                                                        const struct console_request *request)
{
    static const struct console_refusal wrong_host = {
        403, "wrong_host", "the console is not at this Host; open the link of `postern console`"};
    static const struct console_refusal wrong_origin = {
        403, "wrong_origin", "only the console's own page may call it; scripts use the admin API"};
    static const struct console_refusal no_token = {
        401, "login_required", "the token is missing or old; open the link of `postern console`"};

    if (!is_own_host(auth, request->host))
        return &wrong_host;
    if (!is_own_origin(auth, request))
        return &wrong_origin;
    return request->is_public || has_token(auth, request->authorization) ? NULL : &no_token;
}

/* False for a wildcard, and for a name of any other kind. */
static bool read_name(struct host *host, const GENERAL_NAME *name)
{
    struct error ignored;
    REQUIRE(name->type == GEN_DNS || name->type == GEN_IPADD);
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, NULL);
    struct span bytes = span_make(ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value));
    if (name->type == GEN_DNS)
        return host_parse(host, bytes, &ignored);

    REQUIRE(bytes.len == 4 || bytes.len == 16);
    struct address address = {bytes.len == 4 ? AF_INET : AF_INET6};
    char text[ADDRESS_TEXT_SIZE];
    memcpy(address.bytes, bytes.ptr, bytes.len);
    address_format(&address, text);
    AUTO_FREE char *written = mem_format(bytes.len == 4 ? "%s" : "[%s]", text);
    return host_parse_authority(host, &(uint16_t){0}, span_of(written), &ignored);
}

/* A browser takes the certificate only under one of its names, so the link has the first. */
static void choose_name(struct host *host, X509 *cert)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(cert, NID_subject_alt_name, NULL, NULL);
    for (int i = sk_GENERAL_NAME_num(names) - 1; i >= 0; i--) {
        struct host named;
        if (read_name(&named, sk_GENERAL_NAME_value(names, i)))
            *host = named;
    }
    GENERAL_NAMES_free(names);
}

static bool read_cert(struct console_auth *auth, const char *pem, struct error *err)
{
    char no_password[] = "";
    BIO *in = mem_check(BIO_new_mem_buf(pem, -1));
    auth->cert = PEM_read_bio_X509(in, NULL, NULL, no_password);
    BIO_free(in);
    ERR_clear_error();
    return auth->cert || FAIL(err, "its \"cert\" holds no certificate; save one as PEM");
}

static bool check_address(const char *address, bool has_tls, struct error *err)
{
    const char *colon = strrchr(address, ':');
    struct host host;
    uint64_t number;
    if (!colon || !span_to_number(span_of(colon + 1), UINT16_MAX, &number) ||
        !host_parse_authority(&host, &(uint16_t){0}, span_make(address, (size_t)(colon - address)),
                              err))
        return FAIL(err, "\"%s\" is not ADDR:PORT, such as 127.0.0.1:8791", address);
    return has_tls || host_is_local(&host) ||
           FAIL(err, "%s is not on loopback and there is no TLS; use 127.0.0.1", address);
}

/*
 * Listens, for as long as the process lives. `cert` is PEM, or NULL for plain HTTP, which is
 * allowed only on loopback. With NULL for `token`, it makes a new one.
 */
static bool console_auth_open(struct console_auth *auth, const char *address, const char *cert,
                              const char *token, struct error *err)
{
    TRY(check_address(address, cert != NULL, err) && (!cert || read_cert(auth, cert, err)));
    if (!port_open(&auth->port, address, err))
        return FAIL(err, "cannot listen on %s: %s; give it another address", address,
                    strerror(errno));

    struct host host;
    uint16_t port;
    TRY(host_parse_authority(&host, &port, span_of(auth->port.for_client), err));
    if (auth->cert)
        choose_name(&host, auth->cert);
    AUTO_BUF struct buf name = {0};
    host_format_authority(&name, &host, 0);
    auth->url = mem_format("%s%s:%u", scheme_of(auth), buf_text(&name), port);
    if (token)
        snprintf(auth->token, sizeof auth->token, "%s", token);
    else
        random_text(auth->token, CONSOLE_TOKEN_LENGTH);
    return true;
}

/* The routes and the HTTP server. */

/* All of the admin API that the console reaches. No call here makes a session or shows a token. */
static const struct {
    const char *method, *path;
} forwarded[] = {
    {"GET", "/v1/instance"},
    {"GET", "/v1/sessions"},
    {"DELETE", "/v1/sessions/*"},
    {"POST", "/v1/sessions/*/pause"},
    {"POST", "/v1/sessions/*/resume"},
    {"GET", "/v1/approvals"},
    {"POST", "/v1/approvals/*/approve"},
    {"POST", "/v1/approvals/*/reject"},
};

static const char *const security_headers[][2] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Frame-Options", "DENY"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
};

/*
 * `postern` does not link libmicrohttpd, because that brings in GnuTLS and eight more libraries.
 * Loading them makes each start of `postern` several times dearer, and a run starts it three times.
 */
#define MHD_LIBRARY "libmicrohttpd.so.12"
#define MHD_FUNCTIONS(EACH)           \
    EACH(start_daemon)                \
    EACH(run_wait)                    \
    EACH(lookup_connection_value)     \
    EACH(create_response_from_buffer) \
    EACH(add_response_header)         \
    EACH(queue_response)              \
    EACH(destroy_response)
#define MHD_DECLARE(name) typeof(MHD_##name) *(name);
#define MHD_LOAD(name) (mhd.name = dlsym(library, "MHD_" #name)) &&

static struct {
    MHD_FUNCTIONS(MHD_DECLARE)
} mhd;

static bool load_libmicrohttpd(struct error *err)
{
    void *library = dlopen(MHD_LIBRARY, RTLD_NOW);
    return (library && MHD_FUNCTIONS(MHD_LOAD) true) ||
           FAIL(err, "cannot load libmicrohttpd: %s; install it", dlerror());
}

struct console_server {
    const char *state, *instance;
    struct console_auth auth;
    struct recent_records *recent;
    struct MHD_Daemon *daemon;
};

/* `allow` is the Allow header of a 405, and otherwise NULL. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               struct span body, const char *allow)
{
    struct MHD_Response *response = mem_check(
        mhd.create_response_from_buffer(body.len, (void *)body.ptr, MHD_RESPMEM_MUST_COPY));

    for (size_t i = 0; i < COUNT_OF(security_headers); i++)
        mhd.add_response_header(response, security_headers[i][0], security_headers[i][1]);
    if (body.len)
        mhd.add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (status == MHD_HTTP_UNAUTHORIZED)
        mhd.add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (allow)
        mhd.add_response_header(response, MHD_HTTP_HEADER_ALLOW, allow);
    enum MHD_Result result = mhd.queue_response(connection, status, response);
    mhd.destroy_response(response);
    return result;
}

/* Takes `body`, which is NULL for none. */
static enum MHD_Result respond_json(struct MHD_Connection *connection, unsigned status,
                                    json_t *body, const char *allow)
{
    AUTO_BUF struct buf text = {0};
    if (body)
        json_add_line(&text, body);
    json_decref(body);
    return respond(connection, status, "application/json", buf_span(&text), allow);
}

static json_t *error_body(const char *code, const char *message)
{
    return mem_check(
        json_pack("{ssso}", "error", code, "message", document_string(span_of(message))));
}

static enum MHD_Result forward(const struct console_server *server,
                               struct MHD_Connection *connection, const char *method,
                               const char *path, struct span text)
{
    struct error err;
    json_auto_t *body = text.len ? json_read(text, &err) : NULL;
    AUTO_ANSWER struct client_answer answer = {0};

    if (text.len && !body)
        return respond_json(connection, 400, error_body("bad_request", err.text), NULL);
    admin_call(server->state, server->instance, &(struct client_request){method, path, body},
               &answer, &err);
    if (!answer.status)
        return respond_json(connection, 503, error_body("unavailable", err.text), NULL);
    return respond_json(connection, answer.status, TAKE(answer.body), NULL);
}

/* A `*` stands for letters and digits only, since the path goes into a new request line. */
static bool route_matches(const char *pattern, struct span path)
{
    struct span after_star = span_of(pattern);
    REQUIRE(span_take_prefix(&path, span_take_until(&after_star, '*')));
    REQUIRE(!strchr(pattern, '*') || span_take_while(&path, ascii_is_alnum).len);
    return span_equal(path, after_star);
}

static const struct page_file *find_file(const char *method, const char *path)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ? page_find(path) : NULL;
}

static enum MHD_Result route(struct console_server *server, struct MHD_Connection *connection,
                             const char *method, const char *path, struct span body)
{
    const struct page_file *file = find_file(method, path);
    if (file)
        return respond(connection, 200, file->type, span_of(file->text), NULL);

    struct span rest = span_of(path);
    uint64_t from;
    if (strcmp(method, "GET") == 0 && span_take_prefix(&rest, SPAN(RECENT_PATH)) &&
        span_to_number(rest, INT64_MAX, &from))
        return respond_json(connection, 200, recent_report(server->recent, from), NULL);

    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        if (!route_matches(forwarded[i].path, span_of(path)))
            continue;
        if (strcmp(method, forwarded[i].method) == 0)
            return forward(server, connection, method, path, body);
        AUTO_FREE char *message =
            mem_format("this path does not take that method; try %s", forwarded[i].method);
        return respond_json(connection, 405, error_body("method_not_allowed", message),
                            forwarded[i].method);
    }
    return respond_json(connection, 404, error_body("not_found", "the console has no such path"),
                        NULL);
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return mhd.lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* A request that is refused gets its answer before any of its body is read. */
static enum MHD_Result on_head(const struct console_server *server,
                               struct MHD_Connection *connection, const char *method,
                               const char *path, void **body)
{
    const struct console_request request = {
        .method = method,
        .host = header(connection, MHD_HTTP_HEADER_HOST),
        .origin = header(connection, MHD_HTTP_HEADER_ORIGIN),
        .authorization = header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
        .is_public = find_file(method, path) != NULL,
    };
    const struct console_refusal *refusal = console_auth_check(&server->auth, &request);
    if (refusal)
        return respond_json(connection, refusal->status,
                            error_body(refusal->code, refusal->message), NULL);
    *body = NEW(struct buf);
    return MHD_YES;
}

/* Called for the head, for each piece of the body, and once more at the end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_size, void **state)
{
    (void)version;
    struct buf *body = *state;
    if (!body)
        return on_head(context, connection, method, path, state);
    if (!*piece_size)
        return route(context, connection, method, path, buf_span(body));
    if (*piece_size > BODY_MAX - buf_len(body))
        return MHD_NO;
    buf_add(body, span_make(piece, *piece_size));
    *piece_size = 0;
    return MHD_YES;
}

static void on_done(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_RequestTerminationCode cause)
{
    (void)context, (void)connection, (void)cause;
    struct buf *body = TAKE(*state);
    if (body)
        buf_free(body);
    mem_free(body);
}

/* No route needs an escape, and a decoded %2F or %00 would turn one call into another. */
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text)
{
    (void)context, (void)connection;
    return strlen(text);
}

static bool start(struct console_server *server, const json_t *settings, struct error *err)
{
    const char *address = json_text(settings, "address");
    const char *cert_path = json_text(settings, "cert"), *key_path = json_text(settings, "key");
    AUTO_BUF struct buf cert = {0}, key = {0};

    TRY(load_libmicrohttpd(err));
    TRY(!cert_path ||
        (file_read(cert_path, MIB, &cert, err) && file_read(key_path, MIB, &key, err)));
    TRY(console_auth_open(&server->auth, address, cert_path ? buf_text(&cert) : NULL,
                          json_text(settings, "token"), err));

    struct MHD_OptionItem tls[] = {
        {cert_path ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, (void *)buf_text(&cert)},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)buf_text(&key)},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_VERSIONS},
        {MHD_OPTION_END},
    };
    server->daemon = mhd.start_daemon(
        MHD_USE_EPOLL | (cert_path ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, server->auth.port.fd, MHD_OPTION_NOTIFY_COMPLETED, on_done, NULL,
        MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL, MHD_OPTION_ARRAY, tls, MHD_OPTION_END);
    if (!server->daemon && cert_path)
        return FAIL(err, "%s is not the key of %s; give it as PEM, with no passphrase", key_path,
                    cert_path);
    return server->daemon || FAIL(err, "libmicrohttpd cannot serve %s", address);
}

static json_t *receive_settings(void)
{
    AUTO_FREE char *packet = mem_alloc(CONSOLE_PACKET_MAX);
    ssize_t size = recv(CHANNEL_FD, packet, CONSOLE_PACKET_MAX, 0);
    json_t *settings = size > 0 ? json_loadb(packet, (size_t)size, 0, NULL) : NULL;
    if (!json_text(settings, "state") || !json_text(settings, "instance") ||
        !json_text(settings, "address"))
        log_fatal(CONSOLE_ARGUMENT " is started by `postern serve` and `postern run`, not by hand");
    return settings;
}

/* Takes `reply`. */
static void send_reply(json_t *reply)
{
    AUTO_FREE char *packet = mem_check(json_dumps(mem_check(reply), JSON_COMPACT));
    json_decref(reply);
    send(CHANNEL_FD, packet, strlen(packet), MSG_NOSIGNAL);
}

void console_serve(void)
{
    const json_t *settings = receive_settings();
    struct console_server server = {json_text(settings, "state"), json_text(settings, "instance")};
    struct error err;

    prctl(PR_SET_NAME, "postern-console");
    if (!start(&server, settings, &err)) {
        send_reply(json_pack("{so}", "error", document_string(span_of(err.text))));
        _Exit(EXIT_FAILURE);
    }
    server.recent = recent_new(server.state, server.instance);
    send_reply(json_pack("{ssssss}", "address", server.auth.port.bound, "url", server.auth.url,
                         "token", server.auth.token));

    for (int64_t next_poll = 0; mhd.run_wait(server.daemon, LOG_POLL_INTERVAL) == MHD_YES;) {
        if (clock_steady() >= next_poll) {
            recent_follow(server.recent);
            next_poll = clock_steady() + LOG_POLL_INTERVAL;
        }
    }
    log_fatal("the console's web server has failed");
}
