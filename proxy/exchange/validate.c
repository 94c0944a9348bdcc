#include "proxy/exchange/validate.h"

#include "proxy/codec/query.h"

#define METHOD_MAX 32
#define PASSWORD_MAX KIB

/* On the shared port, the proxy password names the session. It is never sent upstream. */
static void read_caller(struct request *request)
{
    struct head *head = request->head;
    const struct field *field = head_find(head, SPAN("proxy-authorization"));
    if (!field)
        return;

    struct span value = field->value;
    AUTO_BUF struct buf decoded = {0};
    if (!request->caller.session && value.len <= PASSWORD_MAX &&
        span_take_prefix_nocase(&value, SPAN("basic ")) &&
        base64_decode(&decoded, span_trim(value)))
        request->caller.password = head_copy_bytes(head, buf_span(&decoded));
    head_remove(head, SPAN("proxy-authorization"));
}

/* `port` is 0 if the text names none. */
static bool read_authority(struct host *host, uint16_t *port, struct span text,
                           struct failure *failure)
{
    struct error err;
    struct host parsed;
    if (!host_parse_authority(&parsed, port, text, &err))
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "%s", err.text);
    *host = parsed;
    return true;
}

/* A sandbox's port for one of the user's servers is the same port under each name of loopback. */
static bool is_plain_loopback(const struct target *target)
{
    return target->scheme == SCHEME_HTTP && host_is_loopback_name(&target->host);
}

/* P2: every host that a request names must be the one that is authorized and dialled. */
static bool check_same_authority(const struct target *target, struct span authority,
                                 struct host *host, bool *names_port, struct failure *failure)
{
    uint16_t port;
    REQUIRE(read_authority(host, &port, authority, failure));
    *names_port = port != 0;
    if ((strcmp(host->name, target->host.name) == 0 ||
         (is_plain_loopback(target) && host_is_loopback_name(host))) &&
        (port == 0 || port == target->port))
        return true;
    failure_set(failure, REFUSAL_HOST_MISMATCH,
                "the request names %.*s, but its connection or URL is for %s port %u",
                SPAN_ARGS(authority), target->host.name, target->port);
    failure_hint(failure, "use one host name in the URL, the TLS hello and the Host header");
    return false;
}

static bool read_scheme(const struct head *head, enum scheme *scheme, struct failure *failure)
{
    if (span_equal_nocase(head->scheme, SPAN("https")))
        *scheme = SCHEME_HTTPS;
    else if (span_equal_nocase(head->scheme, SPAN("http")))
        *scheme = SCHEME_HTTP;
    else
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "the URL's scheme is not http or https");
    return true;
}

static bool read_connect_target(struct request *request, struct failure *failure)
{
    struct target *target = &request->target;
    REQUIRE(read_authority(&target->host, &target->port, request->head->authority, failure));
    if (target->port == 0 || request->head->has_body)
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "CONNECT takes HOST:PORT, and no body");
    return true;
}

static bool read_url_target(struct request *request, struct failure *failure)
{
    struct target *target = &request->target;
    if (request->head->scheme.len == 0) {
        failure_set(failure, REFUSAL_BAD_REQUEST, "this is a proxy: a request needs a whole URL");
        failure_hint(failure, "set HTTPS_PROXY; the API is at http://" API_HOST " through it");
        return false;
    }
    REQUIRE(read_scheme(request->head, &target->scheme, failure));
    REQUIRE(read_authority(&target->host, &target->port, request->head->authority, failure));
    if (target->port == 0)
        target->port = scheme_default_port(target->scheme);
    return true;
}

static bool check_tunnelled(const struct request *request, struct failure *failure)
{
    enum scheme scheme = request->target.scheme;
    if (head_is_method(request->head, "CONNECT"))
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "there can be no CONNECT inside a tunnel");
    if (request->head->scheme.len)
        REQUIRE(read_scheme(request->head, &scheme, failure));
    return scheme == request->target.scheme ||
           REFUSE(failure, REFUSAL_HOST_MISMATCH, "the URL's scheme is not the connection's");
}

/* Replaces the URL's authority and Host by one authority. It has a port if they named one. */
static bool normalize_authority(struct request *request, struct failure *failure)
{
    struct head *head = request->head;
    const struct target *target = &request->target;
    const struct field *host = head_find(head, SPAN("host"));
    struct host named = target->host;
    bool names_port = target->port != scheme_default_port(target->scheme);

    if (head_count(head, SPAN("host")) > 1)
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "there is more than one Host header");
    if (head->authority.len)
        REQUIRE(check_same_authority(target, head->authority, &named, &names_port, failure));
    if (host)
        REQUIRE(check_same_authority(target, host->value, &named, &names_port, failure));
    head_remove(head, SPAN("host"));

    AUTO_BUF struct buf authority = {0};
    host_format_authority(&authority, &named, names_port ? target->port : 0);
    head->authority = head_copy_bytes(head, buf_span(&authority));
    head->scheme = span_of(scheme_name(target->scheme));
    return true;
}

/* Servers in the style of CGI read '_' in a header's name as '-'. */
static bool is_override(struct span name)
{
    static const struct span names[] = {SPAN_INIT("x-http-method-override"),
                                        SPAN_INIT("x-http-method"), SPAN_INIT("x-method-override")};
    char plain[sizeof "x-http-method-override"];
    if (name.len > sizeof plain || ascii_lower(name.ptr[0]) != 'x')
        return false;
    for (size_t i = 0; i < name.len; i++)
        plain[i] = (char)(name.ptr[i] == '_' ? '-' : ascii_lower(name.ptr[i]));
    return SPAN_IS_LISTED(span_make(plain, name.len), names);
}

static bool add_override(struct request *request, struct span method, struct failure *failure)
{
    if (method.len == 0)
        return true;
    if (method.len > METHOD_MAX || !span_all(method, ascii_is_tchar) ||
        request->override_count == COUNT_OF(request->overrides))
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "a method override does not name one method");
    request->overrides[request->override_count++] = method;
    return true;
}

/* P3: the broker must also allow each method that a server might use in place of the real one. */
static bool read_overrides(struct request *request, struct failure *failure)
{
    const struct head *head = request->head;
    for (size_t i = 0; i < head->field_count; i++) {
        if (is_override(head->fields[i].name))
            REQUIRE(add_override(request, head->fields[i].value, failure));
    }
    /* Several web frameworks take the same from the query. */
    struct query_parameter parameter;
    for (struct span rest = request->query; query_next(request->head, &rest, &parameter);) {
        if (span_equal(parameter.name, SPAN("_method")))
            REQUIRE(add_override(request, query_decode(request->head, parameter.value), failure));
    }
    return true;
}

static bool read_captured_target(struct request *request, struct failure *failure)
{
    const struct field *host = head_find(request->head, SPAN("host"));
    struct span authority = host ? host->value : request->head->authority;
    uint16_t port;

    REQUIRE(authority.len == 0 || read_authority(&request->target.host, &port, authority, failure));
    if (is_plain_loopback(&request->target) && request->entry->loopback_name.name[0])
        request->target.host = request->entry->loopback_name;
    return true;
}

static bool is_query_char(char c)
{
    return !ascii_is_control(c) && c != ' ' && c != '#';
}

/* Sent on without its Upgrade, the request would fail at the server and nothing would say why. */
static bool check_upgrade(const struct request *request, struct failure *failure)
{
    struct span protocol = request->head->unsupported_upgrade;
    if (protocol.len == 0 || request->is_api_call)
        return true;
    failure_set(failure, REFUSAL_BAD_REQUEST,
                "cannot upgrade the connection to %.*s: the only upgrade that Postern can inspect "
                "is to WebSocket",
                SPAN_ARGS(protocol));
    failure_hint(failure,
                 "have the client use WebSocket, or let it pass unread by a rule for "
                 "tcp://%s:%u",
                 request->target.host.name, request->target.port);
    return false;
}

static bool validate(struct request *request, const struct ingress *ingress,
                     struct failure *failure)
{
    struct head *head = request->head;
    struct error err;

    if (head->method.len > METHOD_MAX)
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "the method is too long");
    if (ingress->kind == INGRESS_CAPTURED)
        REQUIRE(read_captured_target(request, failure));
    if (ingress->kind == INGRESS_CAPTURED || ingress->kind == INGRESS_TUNNEL) {
        REQUIRE(check_tunnelled(request, failure));
    } else if (head_is_method(head, "CONNECT")) {
        request->is_connect = true;
        return read_connect_target(request, failure);
    } else if (ingress->kind == INGRESS_SOCKET && head->scheme.len == 0) {
        request->is_api_call = true;
        return true;
    } else {
        REQUIRE(read_url_target(request, failure));
    }
    REQUIRE(normalize_authority(request, failure));
    if (!span_all(request->query, is_query_char))
        return REFUSE(failure, REFUSAL_BAD_REQUEST,
                      "the query holds a '#', space or control character");
    if (!target_check(&request->target, &err))
        return REFUSE(failure, REFUSAL_BAD_REQUEST, "%s", err.text);
    request->is_api_call = strcmp(request->target.host.name, API_HOST) == 0;
    return check_upgrade(request, failure) && read_overrides(request, failure);
}

static void init_request(struct request *request, struct head *head, struct ingress *ingress)
{
    *request = (struct request){
        .entry = ingress,
        .head = head,
        .caller = {.session = ingress->session, .peer = span_of(ingress->peer)},
        .target = {.scheme = ingress->scheme, .host = ingress->host, .port = ingress->port},
    };
}

void request_for_tunnel(struct request *request, struct ingress *ingress)
{
    init_request(request, head_new(), ingress);
    request->target.method = request->head->method = SPAN("CONNECT");
}

void request_validate(struct request *request, const struct part *first, struct ingress *ingress,
                      struct failure *failure)
{
    init_request(request, first->head, ingress);
    if (first->kind == PART_ERROR) {
        failure_set(failure, first->refusal, "%s", first->why);
        return;
    }
    struct head *head = request->head;
    request->query = head->target;
    request->target.path = span_take(&request->query, span_find(head->target, '?'));
    request->target.method = span_head(head->method, METHOD_MAX);
    read_caller(request);
    validate(request, ingress, failure);
}

struct message request_to_message(struct request *request, const struct failure *failure)
{
    const struct target *target = &request->target;
    return (struct message){
        .type = MESSAGE_AUTHORIZE,
        .authorize =
            {
                .caller = request->caller,
                .method = target->method,
                .scheme = (uint8_t)target->scheme,
                .host = span_of(target->host.name),
                .port = target->port,
                .path = target->path,
                .overrides = request->overrides,
                .override_count = request->override_count,
                .problem = (uint8_t)failure->refusal,
                .problem_text = span_of(failure->message),
            },
    };
}

bool request_is_idempotent(const struct request *request)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (head_is_method(request->head, methods[i]))
            return request->override_count == 0;
    }
    return false;
}
