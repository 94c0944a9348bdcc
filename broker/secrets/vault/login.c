#include "broker/secrets/vault/login.h"

#include "broker/secrets/sources/source.h"
#include "common/json.h"
#include "common/secret.h"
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
    bool lacks_default_policy;    /* which is what allows lookup-self and revoke-self */
    bool has_run_out;
};

static const struct vault_settings *settings_of(const struct vault_login *login)
{
    return &login->sources->policy->vault;
}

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

static void on_revoked(void *context, const struct http_answer *answer)
{
    struct own_token *own = context;
    json_auto_t *document = NULL;
    struct error err;

    own->call = NULL;
    /* To a token that may revoke itself, 403 says that it has ended already. */
    if (answer->status == VAULT_FORBIDDEN && own->lacks_default_policy && !own->has_run_out) {
        log_line("cannot revoke Postern's Vault token; unless it was revoked already, its role "
                 "needs the `default` policy, or `update` on auth/token/revoke-self");
    } else if (answer->status / 100 != 2 && answer->status != VAULT_FORBIDDEN) {
        vault_read_answer(answer, &document, &err);
        log_line("cannot revoke Postern's Vault token, which lasts until it expires: %s", err.text);
    }
    end_retired(own);
}

/* `own` is retired. `token` is NULL if its login gave none. */
static void revoke_own(struct own_token *own, const char *token)
{
    json_auto_t *body = mem_check(json_object());
    if (token && !own->is_batch)
        own->call = vault_send(own->login->sources->http, &own->issuer, "auth/token/revoke-self",
                               token, body, on_revoked, own);
    else
        end_retired(own);
}

static struct own_token *retire(struct own_token *own)
{
    LIST_INSERT_HEAD(&own->login->retired, own, link);
    return own;
}

/* A login that has been sent goes on, since only its answer has the token to revoke. */
static void cancel_login(struct vault_login *login)
{
    errand_drop(&login->role);
    errand_drop(&login->proof);
    http_cancel(TAKE(login->looking_up));
    if (login->coming)
        retire(TAKE(login->coming));
    login->is_busy = false;
}

static void forget_token(struct vault_login *login)
{
    /* One that seems to have run out lives on if the answer to its renewal was lost. */
    if (login->own) {
        login->own->has_run_out = !vault_login_is_valid(login);
        revoke_own(retire(TAKE(login->own)), login->token);
    }
    http_cancel(TAKE(login->renewing));
    timer_free(TAKE(login->renewal));
    secure_free(TAKE(login->token));
}

void vault_login_drop(struct vault_login *login)
{
    cancel_login(login);
    forget_token(login);
    login->blind_login_at = 0;
}

void vault_login_free(struct vault_login *login)
{
    vault_login_drop(login);
    for (struct own_token *next, *own = LIST_FIRST(&login->retired); own; own = next) {
        next = LIST_NEXT(own, link);
        end_retired(own);
    }
}

/* A lease of 0 never ends. Near its max_ttl a token gets ever shorter ones, and then runs out. */
static void follow_lease(struct vault_login *login, const json_t *answer)
{
    const json_t *auth = json_object_get(answer, "auth");
    int64_t seconds = json_integer_value(json_object_get(auth, "lease_duration"));
    int64_t lease = MIN(seconds, LEASE_SECONDS_MAX) * CLOCK_SECOND;

    login->expires_at = clock_steady() + (seconds > 0 ? lease : ERRAND_FOREVER);
    if (seconds > 0 && json_is_true(json_object_get(auth, "renewable")))
        timer_set(login->renewal, lease / 2);
}

static void on_renewed(void *context, const struct http_answer *answer)
{
    struct vault_login *login = context;
    json_auto_t *document = NULL;
    struct error err;

    login->renewing = NULL;
    enum errand_outcome outcome = vault_read_answer(answer, &document, &err);
    /* A token that may not be renewed, such as a root token, serves until a question is refused. */
    if (outcome == ERRAND_OK)
        follow_lease(login, document);
    else if (outcome == ERRAND_FAILED && vault_login_is_valid(login))
        timer_set(login->renewal, RENEW_RETRY);
}

static void on_renewal(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct vault_login *login = context;
    json_auto_t *body = mem_check(json_object());
    login->renewing = vault_send(login->sources->http, settings_of(login), "auth/token/renew-self",
                                 login->token, body, on_renewed, login);
}

static bool keep_token(struct vault_login *login, struct span text, struct error *err)
{
    AUTO_BUF struct buf tidy = {0};
    if (!source_tidy(&tidy, text, SOURCE_FOR_LINE, err))
        return FAIL(err, "the answer has no token; check vault.address and the mount");
    char *token = secure_dup(buf_span(&tidy), err);
    TRY(token);

    forget_token(login);
    login->token = token;
    login->token_count++;
    login->may_be_outdated = false;
    login->expires_at = clock_steady() + ERRAND_FOREVER;
    login->renewal = mem_check(evtimer_new(login->sources->loop, on_renewal, login));
    return true;
}

static void end(struct vault_login *login, enum errand_outcome outcome, struct error err)
{
    cancel_login(login);
    if (outcome != ERRAND_OK)
        error_format_prefix(&err, "cannot log in to Vault");
    login->ended(login, outcome, outcome == ERRAND_OK ? NULL : &err);
}

static void read_terms(struct own_token *own, const json_t *auth)
{
    const json_t *policies = json_object_get(auth, "policies");
    own->is_batch = span_equal(span_of(json_text(auth, "token_type")), SPAN("batch"));
    own->lacks_default_policy = json_is_array(policies);
    for (size_t i = 0; i < json_array_size(policies); i++) {
        if (span_equal(span_of(json_string_value(json_array_get(policies, i))), SPAN("default")))
            own->lacks_default_policy = false;
    }
}

static void on_logged_in(void *context, const struct http_answer *answer)
{
    struct own_token *own = context;
    struct vault_login *login = own->login;
    json_auto_t *document = NULL;
    struct error err = {0};

    own->call = NULL;
    enum errand_outcome outcome = vault_read_answer(answer, &document, &err);
    const json_t *auth = json_object_get(document, "auth");
    const char *token = json_text(auth, "client_token");
    read_terms(own, auth);
    if (own != login->coming) {
        revoke_own(own, token);
        return;
    }
    login->coming = NULL;
    if (outcome == ERRAND_OK && !keep_token(login, span_of(token), &err))
        outcome = ERRAND_FAILED;
    if (outcome == ERRAND_OK) {
        login->own = own;
        follow_lease(login, document);
    } else {
        revoke_own(retire(own), token);
    }
    end(login, outcome, err);
}

/* Renewing it at once is also how its lifetime is learnt. */
static void take_given_token(struct vault_login *login)
{
    struct error err = {0};
    bool is_kept = keep_token(login, buf_span(&login->proof.bytes), &err);
    if (is_kept)
        timer_set(login->renewal, 0);
    end(login, is_kept ? ERRAND_OK : ERRAND_FAILED, err);
}

static void send_login(struct vault_login *login)
{
    const struct vault_settings *settings = settings_of(login);
    bool is_approle = settings->login == VAULT_APPROLE;
    AUTO_FREE char *path = mem_format("auth/%s/login", settings->mount);
    json_auto_t *body = json_pack("{ss,ss}", is_approle ? "role_id" : "role",
                                  settings->role ?: buf_text(&login->role.bytes),
                                  is_approle ? "secret_id" : "jwt", buf_text(&login->proof.bytes));
    if (!body) {
        end(login, ERRAND_REFUSED, (struct error){"what logs in is not UTF-8; save it as that"});
        return;
    }
    struct own_token *own = login->coming = NEW(struct own_token);
    own->login = login;
    own->issuer.address = mem_strdup(settings->address);
    own->issuer.namespace = settings->namespace ? mem_strdup(settings->namespace) : NULL;
    own->call = vault_send(login->sources->http, settings, path, NULL, body, on_logged_in, own);
}

static void on_proof(struct errand *proof)
{
    struct vault_login *login = CONTAINER_OF(proof, struct vault_login, proof);
    if (proof->outcome != ERRAND_OK)
        end(login, proof->outcome == ERRAND_FAILED ? ERRAND_FAILED : ERRAND_REFUSED, proof->err);
    else if (settings_of(login)->login == VAULT_TOKEN)
        take_given_token(login);
    else
        send_login(login);
}

static void fetch_proof(struct vault_login *login)
{
    login->proof.done = on_proof;
    sources_fetch(login->sources, &settings_of(login)->proof, SOURCE_FOR_LINE, &login->proof);
}

static void on_role(struct errand *role)
{
    struct vault_login *login = CONTAINER_OF(role, struct vault_login, role);
    if (role->outcome == ERRAND_OK)
        fetch_proof(login);
    else
        end(login, role->outcome == ERRAND_FAILED ? ERRAND_FAILED : ERRAND_REFUSED, role->err);
}

static void log_in(struct vault_login *login)
{
    const struct source *role = &settings_of(login)->role_source;
    login->role.done = on_role;
    if (role->where)
        sources_fetch(login->sources, role, SOURCE_FOR_LINE, &login->role);
    else
        fetch_proof(login);
}

static void on_looked_up(void *context, const struct http_answer *answer)
{
    struct vault_login *login = context;
    json_auto_t *document = NULL;
    struct error err = {0};
    int64_t now = clock_steady();

    login->looking_up = NULL;
    bool is_refused = answer->status == VAULT_FORBIDDEN;
    if (!vault_login_is_valid(login) || (is_refused && !login->own->lacks_default_policy)) {
        log_in(login);
    } else if (!is_refused) {
        /* Any other failure says nothing of the token. */
        bool is_known = vault_read_answer(answer, &document, &err) == ERRAND_OK;
        error_format_prefix(&err, "auth/token/lookup-self");
        end(login, is_known ? ERRAND_OK : ERRAND_FAILED, err);
    } else if (now >= login->blind_login_at) {
        /* The token may be dead, or only forbidden to ask. */
        login->blind_login_at = now + BLIND_LOGIN_PAUSE;
        log_in(login);
    } else {
        end(login, ERRAND_OK, err);
    }
}

void vault_login_start(struct vault_login *login)
{
    if (login->is_busy)
        return;
    login->is_busy = true;
    /* Vault's 403 is the same for a dead token and a forbidden path, and a login spends a use. */
    if (login->own && vault_login_is_valid(login) && !login->may_be_outdated)
        login->looking_up =
            vault_send(login->sources->http, settings_of(login), "auth/token/lookup-self",
                       login->token, NULL, on_looked_up, login);
    else
        log_in(login);
}
