/*
 * `oauth2:`. With only a client secret, a refresh is one request. With a refresh token it has these
 * steps, whose functions stand below in reverse order:
 *
 *   1. take the grant's lock (grant.h)
 *   2. read the newest refresh token from the store
 *   3. prove that the store can be written, since the server may rotate the token
 *   4. ask the server
 *   5. save the new refresh token, and only then hand over the access token
 */
#include "broker/secrets/store/store.h"
#include "broker/secrets/types/grant.h"
#include "broker/secrets/types/oauth_client.h"
#include "broker/secrets/types/refresh.h"
#include "common/file.h"
#include "common/timer.h"

/* For an access token whose server does not say how long it lasts. */
#define DEFAULT_LIFETIME (CLOCK_SECOND * 60 * 5)
/* Giving up on a refresh loses the token that the server may have issued, so it gets longer. */
#define REFRESH_TIMEOUT (60 * CLOCK_SECOND)
#define SAVE_RETRY CLOCK_SECOND
#define NOT_SAVED "the new refresh token is not saved yet, so keep Postern running"

struct oauth2_state {
    struct refresh *refresh;
    bool is_refreshing; /* if not, only the saving of a token may be going on */
    char *url, *client_id;
    struct buf form;  /* without its secrets */
    bool is_in_store; /* the refresh token's source is the store's entry itself */
    bool can_log_in;
    struct oauth_client client;
    struct async_op request, store_op;

    char *entry; /* in the store; NULL if there is no refresh token */
    int lock;
    int64_t lock_deadline;
    struct event *timer;        /* tries the lock again, or the saving */
    struct digest grant;        /* the id of the grant that was last read */
    struct digest served_grant; /* the id of the grant that the last access token came from */
    struct secret *stored;      /* the entry as it was read, or NULL */
    struct secret *spent;       /* the refresh token that was sent */
    struct secret *unsaved;     /* its successor; the lock stays held while there is one */
};

static void release_lock(struct oauth2_state *self)
{
    if (self->unsaved)
        return;
    file_close(&self->lock);
    secret_unref(TAKE(self->stored));
    secret_unref(TAKE(self->spent));
}

static void end_refresh(struct oauth2_state *self)
{
    release_lock(self);
    oauth_clear(&self->client);
    self->is_refreshing = false;
}

static void fail(struct oauth2_state *self, const struct error *err, int64_t retry_after)
{
    refresh_fail(self->refresh, err, retry_after);
    end_refresh(self);
}

static void succeed(struct oauth2_state *self, const struct secret *token, int64_t lifetime)
{
    self->served_grant = self->grant;
    refresh_succeed(self->refresh, token, lifetime);
    end_refresh(self);
}

static void fail_for_login(struct oauth2_state *self, const char *cause)
{
    struct error err;
    error_format(&err, "%s; run `postern %s %s`", cause, self->can_log_in ? "login" : "secret set",
                 self->can_log_in ? self->refresh->name : self->entry);
    fail(self, &err, 0);
}

static void deliver_response(struct oauth2_state *self)
{
    struct oauth_client *client = &self->client;
    struct error err;

    if (oauth_check_token(client, &self->request, &err)) {
        succeed(self, client->access_token, oauth_duration(client, "expires_in", DEFAULT_LIFETIME));
    } else if (self->can_log_in && oauth_needs_login(client)) {
        AUTO_FREE char *cause =
            mem_format("the login has expired or was revoked (%s)", oauth_text(client, "error"));
        fail_for_login(self, cause);
    } else {
        fail(self, &err, client->retry_after);
    }
}

static void write_entry(struct oauth2_state *self, const struct secret *value, async_fn *done)
{
    struct sources *sources = self->refresh->sources;
    store_swap(sources->store, self->entry, self->stored, value,
               async_begin(&self->store_op, sources->loop, done, self));
}

static void on_saved(void *context)
{
    struct oauth2_state *self = context;
    struct async_op *op = &self->store_op;
    /* `postern secret` does not take the lock, and its change of the entry wins over ours. */
    bool is_saved = op->status == ASYNC_OK || op->status == ASYNC_ABSENT;

    if (is_saved)
        secret_unref(TAKE(self->unsaved));
    else
        timer_set(self->timer, SAVE_RETRY);
    if (!self->is_refreshing) {
        release_lock(self);
    } else if (is_saved) {
        deliver_response(self);
    } else {
        error_format_prefix(&op->err, NOT_SAVED);
        fail(self, &op->err, 0);
    }
}

static void on_response(void *context)
{
    struct oauth2_state *self = context;
    struct secret *next = self->request.status == ASYNC_OK ? self->client.refresh_token : NULL;
    struct error err;

    if (!self->entry || !next || secret_equal(next, self->spent)) {
        deliver_response(self);
        return;
    }
    if (!grant_record_rotation(self->lock, &self->grant, self->spent, next, &err))
        log_line("credential %s: %s", self->refresh->name, err.text);
    self->unsaved = secret_ref(next);
    write_entry(self, self->unsaved, on_saved);
}

static void ask_server(struct oauth2_state *self)
{
    struct oauth_form form = {buf_span(&self->form), {{"refresh_token", self->spent}}};
    oauth_post(&self->client, self->url, &form,
               async_begin(&self->request, self->refresh->sources->loop, on_response, self));
}

static void on_store_proved(void *context)
{
    struct oauth2_state *self = context;
    struct error *err = &self->store_op.err;

    if (self->store_op.status == ASYNC_OK) {
        ask_server(self);
        return;
    }
    error_format_prefix(err,
                        "the refresh token is not used, since its successor could not be saved");
    fail(self, err, 0);
}

static void prove_store(struct oauth2_state *self, struct secret *token)
{
    struct error err;
    if (!grant_record_rotation(self->lock, &self->grant, token, token, &err)) {
        fail(self, &err, 0);
        return;
    }
    self->spent = secret_ref(token);
    self->refresh->must_finish = true;
    write_entry(self, self->stored, on_store_proved);
}

static void on_entry_read(void *context)
{
    struct oauth2_state *self = context;
    struct async_op *op = &self->store_op;
    if (op->status != ASYNC_OK && op->status != ASYNC_ABSENT) {
        fail(self, &op->err, 0);
        return;
    }
    self->stored = TAKE(op->value);

    /* A token from outside the store is used until the server has given it a successor. */
    const struct secret *entry = self->stored || self->is_in_store
                                     ? self->stored
                                     : self->refresh->inputs[OAUTH2_REFRESH_TOKEN];
    int64_t expires_at;
    AUTO_SECRET struct secret *token = grant_parse(entry, &expires_at);

    self->grant = grant_id(self->refresh->sources->state, self->entry, entry);
    if (!token)
        fail_for_login(self, "there is no refresh token yet");
    else if (expires_at < 0)
        prove_store(self, token);
    else if (expires_at && expires_at <= clock_wall())
        fail_for_login(self, "the login has expired");
    else
        succeed(self, token,
                MIN(expires_at ? expires_at - clock_wall() : INT64_MAX, DEFAULT_LIFETIME));
}

static void take_lock(struct oauth2_state *self)
{
    struct sources *sources = self->refresh->sources;
    struct error err;
    bool is_held = false;

    if (!grant_try_lock(sources->state, self->entry, &self->lock, &is_held, &err)) {
        fail(self, &err, 0);
    } else if (is_held) {
        store_get(sources->store, self->entry,
                  async_begin(&self->store_op, sources->loop, on_entry_read, self));
    } else if (clock_steady() < self->lock_deadline) {
        timer_set(self->timer, GRANT_LOCK_POLL);
    } else {
        error_format(&err, "another instance is using the refresh token; see its log");
        fail(self, &err, 0);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct oauth2_state *self = context;
    if (self->unsaved)
        write_entry(self, self->unsaved, on_saved);
    else
        take_lock(self);
}

static struct oauth2_state *new_state(struct refresh *refresh, const struct type_config *config,
                                      const struct source *token_source)
{
    struct oauth2_state *self = NEW(struct oauth2_state);

    self->refresh = refresh;
    self->url = mem_strdup(config->url);
    self->client_id = mem_strdup(config->client);
    self->is_in_store = token_source && token_source->kind == SOURCE_STORE;
    self->can_log_in = self->is_in_store && (config->device_url || config->authorize_url);
    self->client =
        (struct oauth_client){refresh->sources->http, self->client_id, .auth = config->client_auth,
                              .timeout = token_source ? REFRESH_TIMEOUT : 0};
    self->lock = -1;
    self->timer = mem_check(evtimer_new(refresh->sources->loop, on_timer, self));

    oauth_add_field(&self->form, "grant_type",
                    token_source ? "refresh_token" : "client_credentials");
    /* A login has asked for the scopes already, and the user may have granted fewer. */
    if (self->can_log_in)
        oauth_add_resource(&self->form, config);
    else
        oauth_add_scope_and_params(&self->form, config);
    return self;
}

static void start_refresh(struct refresh *refresh, const struct type_config *config)
{
    const struct source *token_source = type_config_input(config, OAUTH2_REFRESH_TOKEN);
    struct oauth2_state *self = refresh->state =
        refresh->state ?: new_state(refresh, config, token_source);

    if (self->unsaved) {
        refresh_fail(refresh, &(struct error){NOT_SAVED}, 0);
        return;
    }
    self->is_refreshing = true;
    self->client.secret = refresh->inputs[OAUTH2_CLIENT_SECRET];
    if (!token_source) {
        ask_server(self);
        return;
    }
    mem_free(self->entry);
    self->entry = self->is_in_store ? mem_strdup(token_source->where)
                                    : grant_entry_for(refresh->inputs[OAUTH2_REFRESH_TOKEN]);
    self->lock_deadline = clock_steady() + GRANT_LOCK_WAIT;
    take_lock(self);
}

static void free_state(void *state)
{
    struct oauth2_state *self = state;

    /* The store makes a change even if its operation is cleared. */
    if (self->unsaved) {
        log_line("credential %s: its newest refresh token may be lost", self->refresh->name);
        write_entry(self, self->unsaved, NULL);
        secret_unref(TAKE(self->unsaved));
    }
    async_clear(&self->store_op);
    async_clear(&self->request);
    end_refresh(self);
    timer_free(self->timer);
    buf_free(&self->form);
    mem_free(self->entry);
    mem_free(self->url);
    mem_free(self->client_id);
    mem_free(self);
}

/* Only an entry of the store changes by rotation. Any other new token is a new grant. */
static bool is_same_grant(const void *state, const struct secret *token)
{
    const struct oauth2_state *self = state;
    REQUIRE(self && self->entry && token);
    if (!self->is_in_store) {
        AUTO_FREE char *entry = grant_entry_for(token);
        return strcmp(entry, self->entry) == 0;
    }
    struct digest id = grant_id(self->refresh->sources->state, self->entry, token);
    return memcmp(&id, &self->served_grant, sizeof id) == 0;
}

const struct credential_type credential_type_oauth2 = {
    .inputs = {[OAUTH2_CLIENT_SECRET] = {SOURCE_FOR_LINE},
               [OAUTH2_REFRESH_TOKEN] = {SOURCE_FOR_LINE, .is_stored = true,
                                         .is_same_grant = is_same_grant}},
    .refresh = start_refresh,
    .free_state = free_state,
    .apply = apply_as_token,
};
