#include "broker/console/console.h"

#include "broker/api/router.h"
#include "broker/console/door.h"
#include "broker/console/page.h"
#include "broker/console/recent.h"
#include "common/file.h"
#include "common/httpd.h"
#include "common/log.h"

#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 10U
#define BODY_MAX KIB
#define RECENT_PATH "/v1/recent/"

/* All of the admin API that the console reaches. None of it makes a session or shows a token. */
static const struct {
    const char *method, *path;
} reachable[] = {
    {"GET", "/v1/instance"},
    {"GET", "/v1/sessions"},
    {"DELETE", "/v1/sessions/*"},
    {"POST", "/v1/sessions/*/pause"},
    {"POST", "/v1/sessions/*/resume"},
    {"GET", "/v1/approvals"},
    {"POST", "/v1/approvals/*/approve"},
    {"POST", "/v1/approvals/*/reject"},
};

static const char *const usual_headers[][2] = {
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

struct console {
    struct broker *broker;
    struct door door;
    struct httpd *httpd;
    struct api_route routes[COUNT_OF(reachable) + 1];
    struct recent recent;
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               struct span body, const char *allow)
{
    struct MHD_Response *response = mem_check(
        MHD_create_response_from_buffer_with_free_callback(body.len, span_dup(body), mem_free));

    for (size_t i = 0; i < COUNT_OF(usual_headers); i++)
        MHD_add_response_header(response, usual_headers[i][0], usual_headers[i][1]);
    if (body.len)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, allow);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static const struct page_file *find_file(const char *method, const char *path)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ? page_find(path) : NULL;
}

/* A caller that is turned away gets its answer before any of its body is read. */
static enum MHD_Result on_head(struct console *console, struct MHD_Connection *connection,
                               const char *method, const char *path, void **state)
{
    const struct door_visit visit = {
        .method = method,
        .host = header(connection, MHD_HTTP_HEADER_HOST),
        .origin = header(connection, MHD_HTTP_HEADER_ORIGIN),
        .authorization = header(connection, MHD_HTTP_HEADER_AUTHORIZATION),
        .is_public = find_file(method, path) != NULL,
    };
    const struct door_refusal *refusal = door_check(&console->door, &visit);
    if (!refusal) {
        *state = NEW(struct buf);
        return MHD_YES;
    }
    AUTO_FREE char *body =
        mem_format("{\"error\":\"%s\",\"message\":\"%s\"}\n", refusal->code, refusal->message);
    return respond(connection, refusal->status, "application/json", span_of(body), "");
}

static enum MHD_Result answer(struct console *console, struct MHD_Connection *connection,
                              const char *method, const char *path, struct span body)
{
    const struct page_file *file = find_file(method, path);
    if (file)
        return respond(connection, MHD_HTTP_OK, file->type, span_of(file->text), "");

    AUTO_CALL struct api_call call = {console->broker, .status = MHD_HTTP_OK};
    struct span rest = span_of(path);
    uint64_t from;
    if (strcmp(method, "GET") == 0 && span_take_prefix(&rest, SPAN(RECENT_PATH)) &&
        span_to_number(rest, INT64_MAX, &from))
        recent_write(&console->recent, from, &call.answer);
    else
        api_route(&call, console->routes, span_of(method), span_of(path), body);
    proxy_link_flush(&console->broker->proxy);
    return respond(connection, call.status, "application/json", buf_span(&call.answer),
                   buf_text(&call.allow));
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
        return answer(context, connection, method, path, buf_span(body));
    if (*piece_size > BODY_MAX - buf_len(body))
        return MHD_NO;
    buf_add(body, span_make(piece, *piece_size));
    *piece_size = 0;
    return MHD_YES;
}

static void on_done(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_RequestTerminationCode why)
{
    (void)context, (void)connection, (void)why;
    struct buf *body = TAKE(*state);
    if (body)
        buf_free(body);
    mem_free(body);
}

static void pick_routes(struct api_route *picked)
{
    for (size_t i = 0; i < COUNT_OF(reachable); i++) {
        for (const struct api_route *route = api_admin_routes; route->path; route++) {
            if (strcmp(route->method, reachable[i].method) == 0 &&
                strcmp(route->path, reachable[i].path) == 0)
                *picked++ = *route;
        }
    }
}

static bool start(struct console *console, const char *address, const char *cert, const char *key,
                  struct error *err)
{
    AUTO_BUF struct buf cert_text = {0};
    AUTO_BUF struct buf key_text = {0};
    TRY(!cert || (file_read(cert, MIB, &cert_text, err) && file_read(key, MIB, &key_text, err)));

    const char *pem = cert ? buf_text(&cert_text) : NULL;
    TRY(console_door_open(&console->door, address, pem, err));
    const struct httpd_terms terms = {
        .fd = file_take(&console->door.port.fd),
        .connections = CONNECTIONS_MAX,
        .idle_seconds = IDLE_SECONDS,
        .cert = pem,
        .key = buf_text(&key_text),
        .on_request = on_request,
        .on_done = on_done,
        .context = console,
    };
    console->httpd = httpd_start(console->broker->loop, &terms);
    if (!console->httpd && cert)
        return FAIL(err, "%s is not the key of %s; give it as PEM, with no passphrase", key, cert);
    return console->httpd || FAIL(err, "libmicrohttpd cannot serve %s", address);
}

struct console *console_open(struct broker *broker, const char *address, const char *cert,
                             const char *key, struct error *err)
{
    struct console *console = NEW(struct console);
    console->broker = broker;
    console->door.port = PORT_NONE;
    pick_routes(console->routes);
    if (!start(console, address, cert, key, err)) {
        error_format_prefix(err, "the console");
        console_close(console);
        return NULL;
    }
    log_line("the console is at %s; `postern console --instance %s` prints the link that logs in",
             console->door.url, broker->options.instance);
    return console;
}

void console_close(struct console *console)
{
    if (!console)
        return;
    httpd_stop(console->httpd);
    door_close(&console->door);
    recent_free(&console->recent);
    mem_free(console);
}

char *console_link(const struct console *console)
{
    return mem_format("%s/#token=%s", console->door.url, console->door.token);
}

void console_note(void *context, struct span records)
{
    struct console *console = context;
    while (records.len)
        recent_add(&console->recent, span_take_until(&records, '\n'));
}
