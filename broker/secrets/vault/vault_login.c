#include "broker/secrets/vault/vault_login.h"

#include "broker/secrets/vault/vault_call.h"
#include "common/timer.h"

#define RENEW_RETRY (5 * CLOCK_SECOND)
#define LEASE_SECONDS_MAX (INT64_C(366) * 24 * 60 * 60)
#define BLIND_LOGIN_PAUSE (CLOCK_SECOND * 60 * 5)

/*
 * A token from a login of our own, from the request to the revocation. Nobody else has it, so
 * nobody else would revoke it. Revoking ends its leases too, but KV and transit give none.
 */
struct own_token {
    LIST_ENTRY(own_token) link; /* once it is retired */
    struct vault_login *login;
    struct vault_settings issuer; /* the address and the namespace, which a reload may change */
    struct http_call *call;       /* its login, or its revocation */
    bool is_batch;                /* Vault keeps no record of it, and cannot revoke it */
    bool lacks_default_policy;    /* that policy allows lookup-self and revoke-self */
    bool has_expired;
};

bool vault_login_is_valid(const struct vault_login *login)
{
    return login->token && clock_steady() < login->expires_at;
}

static void free_own(struct own_token *own)
{
    http_cancel(own->call);
    vault_settings_free(&own->issuer);
    mem_free(own);
}

static void end_retired(struct own_token *own)
{
    LIST_REMOVE(own, link);
    free_own(own);
}

static void on_revoked(void *context, const struct http_response *response)
{
    struct own_token *own = context;
    json_auto_t *document = NULL;
    struct error err;

    own->call = NULL;
    /* To a token that may revoke itself, 403 says that it has ended already. */
    if (response->status == VAULT_FORBIDDEN && own->lacks_default_policy && !own->has_expired) {
        log_line("cannot revoke Postern's Vault token; unless it was revoked already, its role "
                 "needs the `default` policy, or `update` on auth/token/revoke-self");
    } else if (response->status / 100 != 2 && response->status != VAULT_FORBIDDEN) {
        vault_parse_response(response, &document, &err);
        log_line("cannot revoke Postern's Vault token, which lasts until it expires: %s", err.text);
    }
    end_retired(own);
}

/* `own` is retired. `token` is NULL if its login gave none. */
static void revoke_own(struct own_token *own, const struct secret *token)
{
    AUTO_SECRET struct secret *empty = secret_json_format(NULL, 0);
    if (token && !own->is_batch)
        own->call = vault_call(own->login->http, &own->issuer, "auth/token/revoke-self", token,
                               empty, on_revoked, own);
    else
        end_retired(own);
}

static struct own_token *retire(struct own_token *own)
{
    LIST_INSERT_HEAD(&own->login->retired, own, link);
    return own;
}

/* A login that has been sent goes on, since only its response has the token to revoke. */
static void cancel_login(struct vault_login *login)
{
    async_clear(&login->role);
    async_clear(&login->proof);
    http_cancel(TAKE(login->lookup));
    if (login->requested)
        retire(TAKE(login->requested));
    login->is_running = false;
}

static void forget_token(struct vault_login *login)
{
    /* A token that seems to have expired lives on if the response to its renewal was lost. */
    if (login->own) {
        login->own->has_expired = !vault_login_is_valid(login);
        revoke_own(retire(TAKE(login->own)), login->token);
    }
    http_cancel(TAKE(login->renewal));
    timer_free(TAKE(login->renewal_timer));
    secret_unref(TAKE(login->token));
}

void vault_login_drop(struct vault_login *login)
{
    cancel_login(login);
    forget_token(login);
    login->next_blind_login = 0;
}

void vault_login_free(struct vault_login *login)
{
    vault_login_drop(login);
    for (struct own_token *next, *own = LIST_FIRST(&login->retired); own; own = next) {
        next = LIST_NEXT(own, link);
        end_retired(own);
    }
}

/* A lease of 0 never ends. Near its max_ttl a token gets ever shorter ones, and then expires. */
static void follow_lease(struct vault_login *login, const json_t *document)
{
    const json_t *auth = json_object_get(document, "auth");
    int64_t seconds = json_integer_value(json_object_get(auth, "lease_duration"));
    int64_t lease = MIN(seconds, LEASE_SECONDS_MAX) * CLOCK_SECOND;

    login->expires_at = clock_steady() + (seconds > 0 ? lease : LIFETIME_FOREVER);
    if (seconds > 0 && json_is_true(json_object_get(auth, "renewable")))
        timer_set(login->renewal_timer, lease / 2);
}

static void on_renewed(void *context, const struct http_response *response)
{
    struct vault_login *login = context;
    json_auto_t *document = NULL;
    struct error err;

    login->renewal = NULL;
    enum async_status status = vault_parse_response(response, &document, &err);
    /* A token that may not be renewed, such as a root token, serves until a request is refused. */
    if (status == ASYNC_OK)
        follow_lease(login, document);
    else if (status == ASYNC_FAILED && vault_login_is_valid(login))
        timer_set(login->renewal_timer, RENEW_RETRY);
}

static void on_renewal_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct vault_login *login = context;
    AUTO_SECRET struct secret *empty = secret_json_format(NULL, 0);
    login->renewal = vault_call(login->http, login->settings, "auth/token/renew-self", login->token,
                                empty, on_renewed, login);
}

/* The token in a login's response, or NULL if there is none that a header can carry. */
static struct secret *read_token(const json_t *auth)
{
    struct span text = span_trim(span_of(json_text(auth, "client_token")));
    return text.len && span_all(text, ascii_is_not_control) ? secret_new_unlocked(text) : NULL;
}

static bool keep_token(struct vault_login *login, struct secret *received, struct error *err)
{
    if (!received)
        return FAIL(err, "the response has no token; check vault.address and the mount");
    struct secret *token = secret_lock(received, err);
    TRY(token);

    forget_token(login);
    login->token = token;
    login->token_number++;
    login->may_be_outdated = false;
    login->expires_at = clock_steady() + LIFETIME_FOREVER;
    login->renewal_timer = mem_check(evtimer_new(login->loop, on_renewal_timer, login));
    return true;
}

static void finish(struct vault_login *login, enum async_status status, struct error err)
{
    cancel_login(login);
    if (status != ASYNC_OK)
        error_format_prefix(&err, "cannot log in to Vault");
    login->done(login->context, status, &err);
}

static void read_token_properties(struct own_token *own, const json_t *auth)
{
    const json_t *policies = json_object_get(auth, "policies");
    own->is_batch = span_equal(span_of(json_text(auth, "token_type")), SPAN("batch"));
    own->lacks_default_policy = json_is_array(policies);
    for (size_t i = 0; i < json_array_size(policies); i++) {
        if (span_equal(span_of(json_string_value(json_array_get(policies, i))), SPAN("default")))
            own->lacks_default_policy = false;
    }
}

static void on_logged_in(void *context, const struct http_response *response)
{
    struct own_token *own = context;
    struct vault_login *login = own->login;
    json_auto_t *document = NULL;
    struct error err = {0};

    own->call = NULL;
    enum async_status status = vault_parse_response(response, &document, &err);
    const json_t *auth = json_object_get(document, "auth");
    AUTO_SECRET struct secret *token = read_token(auth);
    read_token_properties(own, auth);
    if (own != login->requested) {
        revoke_own(own, token);
        return;
    }
    login->requested = NULL;
    if (status == ASYNC_OK && !keep_token(login, token, &err))
        status = ASYNC_FAILED;
    if (status == ASYNC_OK) {
        login->own = own;
        follow_lease(login, document);
    } else {
        revoke_own(retire(own), token);
    }
    finish(login, status, err);
}

/* Renewing a given token at once also reveals its lifetime. */
static void take_given_token(struct vault_login *login)
{
    struct error err = {0};
    bool is_kept = keep_token(login, login->proof.value, &err);
    if (is_kept)
        timer_set(login->renewal_timer, 0);
    finish(login, is_kept ? ASYNC_OK : ASYNC_FAILED, err);
}

static void send_login(struct vault_login *login)
{
    const struct vault_settings *settings = login->settings;
    bool is_approle = settings->login == VAULT_APPROLE;
    AUTO_FREE char *path = mem_format("auth/%s/login", settings->mount);
    AUTO_SECRET struct secret *role = settings->role ? secret_new_unlocked(span_of(settings->role))
                                                     : secret_ref(login->role.value);
    const struct secret_member members[] = {{is_approle ? "role_id" : "role", role},
                                            {is_approle ? "secret_id" : "jwt", login->proof.value}};
    AUTO_SECRET struct secret *body = secret_json_format(members, COUNT_OF(members));
    if (!body) {
        finish(login, ASYNC_REFUSED,
               (struct error){"the role or its secret is not UTF-8; save it as UTF-8"});
        return;
    }
    struct own_token *own = login->requested = NEW(struct own_token);
    own->login = login;
    own->issuer.address = mem_strdup(settings->address);
    own->issuer.namespace = settings->namespace ? mem_strdup(settings->namespace) : NULL;
    own->call = vault_call(login->http, settings, path, NULL, body, on_logged_in, own);
}

static void fetch(struct vault_login *login, const struct source *source, struct async_op *op,
                  async_fn *done)
{
    login->reader.fetch(login->reader.context, source, SOURCE_FOR_LINE,
                        async_begin(op, login->loop, done, login));
}

static void fail_for_source(struct vault_login *login, const struct async_op *op)
{
    finish(login, op->status == ASYNC_FAILED ? ASYNC_FAILED : ASYNC_REFUSED, op->err);
}

static void on_proof(void *context)
{
    struct vault_login *login = context;
    if (login->proof.status != ASYNC_OK)
        fail_for_source(login, &login->proof);
    else if (login->settings->login == VAULT_TOKEN)
        take_given_token(login);
    else
        send_login(login);
}

static void on_role(void *context)
{
    struct vault_login *login = context;
    if (login->role.status == ASYNC_OK)
        fetch(login, &login->settings->proof, &login->proof, on_proof);
    else
        fail_for_source(login, &login->role);
}

static void log_in(struct vault_login *login)
{
    if (login->settings->role_source.where)
        fetch(login, &login->settings->role_source, &login->role, on_role);
    else
        fetch(login, &login->settings->proof, &login->proof, on_proof);
}

static void on_looked_up(void *context, const struct http_response *response)
{
    struct vault_login *login = context;
    json_auto_t *document = NULL;
    struct error err = {0};
    int64_t now = clock_steady();

    login->lookup = NULL;
    bool is_refused = response->status == VAULT_FORBIDDEN;
    if (!vault_login_is_valid(login) || (is_refused && !login->own->lacks_default_policy)) {
        log_in(login);
    } else if (!is_refused) {
        /* Any other failure says nothing of the token. */
        bool is_known = vault_parse_response(response, &document, &err) == ASYNC_OK;
        error_format_prefix(&err, "auth/token/lookup-self");
        finish(login, is_known ? ASYNC_OK : ASYNC_FAILED, err);
    } else if (now >= login->next_blind_login) {
        /* The token may be dead, or only forbidden to ask. */
        login->next_blind_login = now + BLIND_LOGIN_PAUSE;
        log_in(login);
    } else {
        finish(login, ASYNC_OK, err);
    }
}

void vault_login_start(struct vault_login *login)
{
    if (login->is_running)
        return;
    login->is_running = true;
    /* Vault's 403 is the same for a dead token and a forbidden path, and a login spends a use. */
    if (login->own && vault_login_is_valid(login) && !login->may_be_outdated)
        login->lookup = vault_call(login->http, login->settings, "auth/token/lookup-self",
                                   login->token, NULL, on_looked_up, login);
    else
        log_in(login);
}
