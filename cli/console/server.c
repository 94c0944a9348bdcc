/* The console's web server. It decides whom to let in, and serves the page and its calls. */
#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/types.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "cli/cmdline/document.h"
#include "cli/console/calls.h"
#include "cli/console/console.h"
#include "cli/console/page.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"
#include "common/spawn.h"
#include "common/work.h"
#include "ipc/message.h"
#include "ipc/port.h"
#include "policy/url.h"

#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 10U
#define BODY_MAX (32 * KIB)
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
/* At its end, a server that has a page open goes on for this long, so that the page hears of it. */
#define END_DELAY_MS 250
#define PAGE_OPEN_TIME (3 * CLOCK_SECOND)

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

/* The HTTP server. */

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
    EACH(lookup_connection_value)     \
    EACH(create_response_from_buffer) \
    EACH(add_response_header)         \
    EACH(suspend_connection)          \
    EACH(resume_connection)           \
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
    struct console_context context;
    struct console_auth auth;
    struct MHD_Daemon *daemon;
    _Atomic int64_t called_at; /* when a page last made a call, on the steady clock */
    _Atomic unsigned open_requests;
};

/* A request that has been let in. */
struct http_request {
    struct MHD_Connection *connection;
    struct buf body;
    struct console_call call;
    pthread_t thread;
    bool has_thread;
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

static enum MHD_Result respond_to_call(struct MHD_Connection *connection,
                                       const struct console_call *call)
{
    AUTO_BUF struct buf text = {0};
    if (call->answer)
        json_add_line(&text, call->answer);
    return respond(connection, call->status, "application/json", buf_span(&text),
                   call->status == MHD_HTTP_METHOD_NOT_ALLOWED ? call->route->method : NULL);
}

static void *run_blocking_call(void *context)
{
    struct http_request *request = context;
    request->call.route->run(&request->call);
    mhd.resume_connection(request->connection);
    return NULL;
}

/* Returns whether the call has its answer. If not, on_request is called again once it has. */
static bool start_call(struct http_request *request, const char *method, const char *path)
{
    struct console_call *call = &request->call;
    struct error err;

    call->path = mem_strdup(path);
    call->route = console_find_route(method, path);
    if (!call->route) {
        console_fail(call, 404, "not_found", "the console has no such path");
    } else if (strcmp(method, call->route->method) != 0) {
        error_format(&err, "this path does not take that method; try %s", call->route->method);
        console_fail(call, 405, "method_not_allowed", err.text);
    } else if (buf_len(&request->body) &&
               !(call->body = json_read(buf_span(&request->body), &err))) {
        console_fail(call, 400, "bad_request", err.text);
    } else if (!call->route->blocks) {
        call->route->run(call);
    } else {
        mhd.suspend_connection(request->connection);
        request->has_thread = thread_start(&request->thread, run_blocking_call, request) == 0;
        if (!request->has_thread) {
            console_fail(call, 503, "unavailable", "the console cannot start a thread; try again");
            mhd.resume_connection(request->connection);
        }
        return false;
    }
    return true;
}

static const struct page_file *find_file(const char *method, const char *path)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ? page_find(path) : NULL;
}

static enum MHD_Result route(struct console_server *server, struct http_request *request,
                             const char *method, const char *path)
{
    const struct page_file *file = find_file(method, path);
    if (file)
        return respond(request->connection, 200, file->type, span_of(file->text), NULL);

    server->called_at = clock_steady();
    if (!request->call.path && !start_call(request, method, path))
        return MHD_YES;
    return respond_to_call(request->connection, &request->call);
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return mhd.lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* A request that is refused gets its answer before any of its body is read. */
static enum MHD_Result on_head(struct console_server *server, struct MHD_Connection *connection,
                               const char *method, const char *path, void **state)
{
    const struct console_request request = {
        .method = method,
        .host = header(connection, MHD_HTTP_HEADER_HOST),
        .origin = header(connection, MHD_HTTP_HEADER_ORIGIN),
        .authorization = header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
        .is_public = find_file(method, path) != NULL,
    };
    const struct console_refusal *refusal = console_auth_check(&server->auth, &request);
    if (refusal) {
        struct console_call call = {0};
        console_fail(&call, refusal->status, refusal->code, refusal->message);
        json_auto_t *answer = call.answer;
        return respond_to_call(connection, &call);
    }
    struct http_request *admitted = *state = NEW(struct http_request);
    *admitted = (struct http_request){connection, .call.context = &server->context};
    server->open_requests++;
    return MHD_YES;
}

/* Called for the head, for each piece of the body, and once more at the end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_size, void **state)
{
    (void)version;
    struct http_request *request = *state;
    if (!request)
        return on_head(context, connection, method, path, state);
    if (!*piece_size)
        return route(context, request, method, path);
    if (*piece_size > BODY_MAX - buf_len(&request->body))
        return MHD_NO;
    buf_add(&request->body, span_make(piece, *piece_size));
    *piece_size = 0;
    return MHD_YES;
}

static void on_done(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_RequestTerminationCode cause)
{
    (void)connection, (void)cause;
    struct console_server *server = context;
    struct http_request *request = TAKE(*state);
    if (!request)
        return;
    server->open_requests--;
    if (request->has_thread)
        pthread_join(request->thread, NULL);
    buf_free(&request->body);
    mem_free(request->call.path);
    json_decref(request->call.body);
    json_decref(request->call.answer);
    mem_free(request);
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
        MHD_USE_POLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (cert_path ? MHD_USE_TLS : 0), 0,
        NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, server->auth.port.fd,
        MHD_OPTION_NOTIFY_COMPLETED, on_done, server, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes,
        NULL, MHD_OPTION_ARRAY, tls, MHD_OPTION_END);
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
    if (!json_text(settings, "state") || !json_text(settings, "address"))
        log_fatal(CONSOLE_ARGUMENT " is started by other commands; try `postern console --serve`");
    return settings;
}

/* Takes `reply`. */
static void send_reply(json_t *reply)
{
    AUTO_FREE char *packet = mem_check(json_dumps(mem_check(reply), JSON_COMPACT));
    json_decref(reply);
    send(CHANNEL_FD, packet, strlen(packet), MSG_NOSIGNAL);
}

static void let_pages_hear_of_end(const struct console_server *server)
{
    int64_t start = clock_steady();
    if (!server->called_at || start - server->called_at > PAGE_OPEN_TIME)
        return;
    do
        poll(NULL, 0, END_DELAY_MS);
    while (server->open_requests && clock_steady() < start + CONSOLE_END_TIMEOUT_MS);
}

static bool fill_context(struct console_context *context, const json_t *settings, struct error *err)
{
    const json_t *variable;
    size_t i;

    *context = (struct console_context){json_text(settings, "state"),
                                        json_text(settings, "instance"), spawn_own_path(err)};
    context->history = console_history_new(context->state);
    json_array_foreach (json_object_get(settings, "environment"), i, variable)
        STRLIST_ADD(&context->environment, json_string_value(variable));
    return context->program;
}

void console_serve(void)
{
    const json_t *settings = receive_settings();
    struct console_server server = {0};
    struct error err;

    prctl(PR_SET_NAME, "postern-console");
    if (!fill_context(&server.context, settings, &err) || !start(&server, settings, &err)) {
        send_reply(json_pack("{so}", "error", document_string(span_of(err.text))));
        _Exit(EXIT_FAILURE);
    }
    send_reply(json_pack("{ssssss}", "address", server.auth.port.bound, "url", server.auth.url,
                         "token", server.auth.token));

    /* libmicrohttpd's one thread does the rest. */
    console_await_end(-1);
    let_pages_hear_of_end(&server);
    _Exit(EXIT_SUCCESS);
}
