#include "broker/secrets/vault/vault.h"

#include "broker/secrets/vault/vault_call.h"
#include "broker/secrets/vault/vault_login.h"
#include "common/encode.h"
#include "common/timer.h"

/* How long a value serves while Vault cannot be reached. */
#define OUTAGE_GRACE (CLOCK_SECOND * 60 * 5)
#define LOGIN_RETRY (30 * CLOCK_SECOND)
#define LOG_OUT_TIMEOUT (2 * CLOCK_SECOND)

/* Fills the operation's result from the `data` of a good response. */
typedef bool vault_parse_fn(const json_t *data, const char *field, struct async_op *op,
                            struct error *err);

struct vault_request {
    TAILQ_ENTRY(vault_request) link;
    struct vault *vault;
    struct async_op *op;
    char *path, *field;
    struct secret *body; /* NULL for a GET */
    vault_parse_fn *parse;

    struct http_call *call; /* NULL while it waits for a login */
    uint64_t token_number;  /* of the token that it was sent with */
    bool has_waited_for_login;
};

struct vault {
    struct vault_login login;
    TAILQ_HEAD(, vault_request) requests;
    struct event *login_timer; /* NULL unless it keeps itself logged in */
    bool is_stopped;
};

static void free_request(void *context)
{
    struct vault_request *request = context;
    TAILQ_REMOVE(&request->vault->requests, request, link);
    http_cancel(request->call);
    secret_unref(request->body);
    mem_free(request->path);
    mem_free(request->field);
    mem_free(request);
}

static void finish(struct vault_request *request, enum async_status status)
{
    struct async_op *op = request->op;
    int64_t refresh = request->vault->login.settings->refresh;

    if (status != ASYNC_OK)
        error_format_prefix(&op->err, "Vault's %s", request->path);
    op->lifetime = (struct lifetime){refresh, 2 * refresh, MAX(OUTAGE_GRACE, refresh)};
    free_request(request);
    async_finish(op, status);
}

static void wait_for_login(struct vault_request *request)
{
    request->has_waited_for_login = true;
    vault_login_start(&request->vault->login);
}

static void send_request(struct vault_request *request);

static void on_response(void *context, const struct http_response *response)
{
    struct vault_request *request = context;
    struct async_op *op = request->op;
    bool is_forbidden = response->status == VAULT_FORBIDDEN;

    request->call = NULL;
    if (is_forbidden && request->token_number != request->vault->login.token_number) {
        /* A login has replaced the token meanwhile, and may have revoked it. */
        send_request(request);
    } else if (is_forbidden && !request->has_waited_for_login) {
        /* The token may have been revoked, or replaced in its file. */
        wait_for_login(request);
    } else {
        json_auto_t *document = NULL;
        enum async_status status = vault_parse_response(response, &document, &op->err);
        if (status == ASYNC_OK &&
            !request->parse(json_object_get(document, "data"), request->field, op, &op->err))
            status = ASYNC_REFUSED;
        finish(request, status);
    }
}

static void send_request(struct vault_request *request)
{
    struct vault_login *login = &request->vault->login;
    request->token_number = login->token_number;
    request->call = vault_call(login->http, login->settings, request->path, login->token,
                               request->body, on_response, request);
}

static void on_login(void *context, enum async_status status, const struct error *err)
{
    struct vault *vault = context;

    if (vault->login_timer && status == ASYNC_FAILED)
        timer_set(vault->login_timer, LOGIN_RETRY);
    if (status != ASYNC_OK && TAILQ_EMPTY(&vault->requests))
        log_line("%s", err->text);
    for (struct vault_request *next, *each = TAILQ_FIRST(&vault->requests); each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->call)
            continue;
        if (status == ASYNC_OK) {
            send_request(each);
        } else {
            each->op->err = *err;
            finish(each, status);
        }
    }
}

/* Takes `path`, which follows /v1/, and `body`, which may be NULL. */
static void submit(struct vault *vault, char *path, struct secret *body, vault_parse_fn *parse,
                   const char *field, struct async_op *op)
{
    struct vault_request *request = NEW(struct vault_request);

    *request = (struct vault_request){
        .vault = vault,
        .op = op,
        .path = path,
        .field = mem_strdup(field),
        .body = body,
        .parse = parse,
    };
    TAILQ_INSERT_TAIL(&vault->requests, request, link);
    op->cancel = free_request;
    op->job = request;

    if (vault->is_stopped)
        return;
    if (!vault->login.settings->address) {
        error_format(&op->err, "the policy has no `vault`; add one with its address");
        finish(request, ASYNC_REFUSED);
    } else if (vault_login_is_valid(&vault->login)) {
        send_request(request);
    } else {
        wait_for_login(request);
    }
}

static bool parse_kv(const json_t *data, const char *field, struct async_op *op, struct error *err)
{
    const json_t *fields = json_object_get(data, "data");
    const json_t *value = json_object_get(fields, field);

    if (!json_is_object(fields))
        return FAIL(err, "the response is not one of KV version 2; name such a mount");
    if (!value || json_is_null(value))
        return FAIL(err, "the secret has no field \"%s\"; name one that it has", field);
    AUTO_FREE char *dumped =
        json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    op->value = secret_new_unlocked(span_of(dumped ?: json_string_value(value)));
    return true;
}

void vault_read(struct vault *vault, const char *path, const char *field, struct async_op *op)
{
    struct span rest = span_of(path);
    struct span mount = span_take_until(&rest, '/');
    /* A path with data/ in it is the API's own, which is how a mount with a slash is named. */
    char *api_path = strstr(path, "/data/")
                         ? mem_strdup(path)
                         : mem_format("%.*s/data/%.*s", SPAN_ARGS(mount), SPAN_ARGS(rest));
    submit(vault, api_path, NULL, parse_kv, field, op);
}

static bool parse_transit(const json_t *data, const char *field, struct async_op *op,
                          struct error *err)
{
    const char *text = json_text(data, field);
    AUTO_BUF struct buf bytes = {0};

    if (!text)
        return FAIL(err, "the response has no %s; name a key of a transit mount", field);
    if (strcmp(field, "ciphertext") == 0)
        buf_add_text(&op->text, text);
    else if (base64_decode(&bytes, span_of(text)))
        op->value = secret_new_unlocked(buf_span(&bytes));
    else
        return FAIL(err, "the response's plaintext is not base64; name a key of a transit mount");
    return true;
}

static char *transit_path(const char *key, const char *action)
{
    const char *name = strrchr(key, '/');
    return mem_format("%.*s/%s%s", (int)(name - key), key, action, name);
}

void vault_encrypt(struct vault *vault, const char *key, const struct secret *plaintext,
                   struct async_op *op)
{
    AUTO_SECRET struct secret *encoded = secret_base64(plaintext);
    submit(vault, transit_path(key, "encrypt"),
           secret_json_format(&(struct secret_member){"plaintext", encoded}, 1), parse_transit,
           "ciphertext", op);
}

void vault_decrypt(struct vault *vault, const char *key, const char *ciphertext,
                   struct async_op *op)
{
    AUTO_SECRET struct secret *wrapped = secret_new_unlocked(span_of(ciphertext));
    submit(vault, transit_path(key, "decrypt"),
           mem_check(secret_json_format(&(struct secret_member){"ciphertext", wrapped}, 1)),
           parse_transit, "plaintext", op);
}

struct vault *vault_new(struct event_base *loop, struct http *http, struct source_reader reader)
{
    struct vault *vault = NEW(struct vault);
    vault->login = (struct vault_login){loop, http, reader, .done = on_login, .context = vault};
    TAILQ_INIT(&vault->requests);
    return vault;
}

void vault_configure(struct vault *vault, const struct vault_settings *settings)
{
    struct vault_login *login = &vault->login;

    if (login->settings && !vault_settings_equal(login->settings, settings)) {
        vault_login_drop(login);
        for (struct vault_request *next, *each = TAILQ_FIRST(&vault->requests); each; each = next) {
            next = TAILQ_NEXT(each, link);
            error_format(&each->op->err, "a reload has changed the policy's `vault`");
            finish(each, ASYNC_FAILED);
        }
    }
    login->settings = settings;
    login->may_be_outdated = true;
}

static void on_login_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct vault_login *login = context;
    if (login->settings->address && !vault_login_is_valid(login))
        vault_login_start(login);
}

void vault_keep_logged_in(struct vault *vault)
{
    if (vault->is_stopped)
        return;
    if (!vault->login_timer)
        vault->login_timer =
            mem_check(evtimer_new(vault->login.loop, on_login_timer, &vault->login));
    timer_set(vault->login_timer, 0);
}

/* Open requests never end, since their callers would log a failure that is none. */
static void stop_requests(struct vault *vault)
{
    struct vault_request *request;
    vault->is_stopped = true;
    TAILQ_FOREACH (request, &vault->requests, link)
        http_cancel(TAKE(request->call));
    timer_free(TAKE(vault->login_timer));
    vault_login_drop(&vault->login);
}

static bool is_revoking(const void *context)
{
    const struct vault_login *login = context;
    return !LIST_EMPTY(&login->retired);
}

void vault_log_out(struct vault *vault, int64_t deadline)
{
    struct vault_login *login = &vault->login;
    stop_requests(vault);
    if (!async_drain(login->loop, is_revoking, login,
                     MIN(LOG_OUT_TIMEOUT, deadline - clock_steady())))
        log_line("Vault has not answered in time, so Postern's token may last until it expires");
    vault_login_free(login);
}

void vault_stop(struct vault *vault)
{
    stop_requests(vault);
    vault_login_free(&vault->login);
}

void vault_free(struct vault *vault)
{
    mem_free(vault);
}
