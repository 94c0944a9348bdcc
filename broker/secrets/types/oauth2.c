/*
 * `oauth2:`. With only a client's secret it is one call. With a refresh token it is: take the
 * grant's lock, read the newest token from the store, prove that the store can be written, call,
 * save the token that replaces it, and only then hand over the access token.
 */
#include "broker/secrets/store/store.h"
#include "broker/secrets/types/grant.h"
#include "broker/secrets/types/table.h"
#include "common/file.h"
#include "common/timer.h"

/* For an access token whose server does not say how long it lasts. */
#define UNSTATED_LIFETIME (CLOCK_SECOND * 60 * 5)
/* Giving up on a refresh loses the token that the server may have issued, so it gets longer. */
#define REFRESH_TIME_LIMIT (60 * CLOCK_SECOND)
#define SAVE_AGAIN_AFTER CLOCK_SECOND
#define NOT_SAVED "the new refresh token is not saved yet, so keep Postern running"

struct client {
    struct renewal *renewal; /* NULL between renewals */
    struct sources *sources;
    char *name, *url, *id;
    struct buf ask;   /* the form, without its secrets */
    bool is_in_place; /* the refresh token's source is the entry itself */
    bool can_log_in;
    struct oauth oauth;

    struct digest served; /* the root of the grant that the last access token is from */
    char *entry;
    int lock;
    int64_t lock_deadline;
    struct event *timer; /* tries the lock again, or saving */
    struct errand errand;
    struct digest root; /* of the grant that was last read */
    struct buf found;   /* the entry as it was read; empty if there was none */
    struct buf spent;   /* the refresh token that was sent */
    struct buf unsaved; /* its successor; the lock stays held while there is one */
};

static void release(struct client *self)
{
    if (buf_len(&self->unsaved))
        return;
    file_close(&self->lock);
    buf_free(&self->found);
    buf_free(&self->spent);
}

static struct renewal *wind_up(struct client *self)
{
    release(self);
    oauth_free(&self->oauth);
    self->renewal->must_finish = false;
    return TAKE(self->renewal);
}

static void fail(struct client *self, const struct error *why, int64_t back_off)
{
    struct error err = *why;
    renewal_fail(wind_up(self), &err, back_off);
}

static void succeed(struct client *self, struct span token, int64_t lifetime)
{
    AUTO_BUF struct buf copy = {0};
    buf_add(&copy, token);
    errand_drop(&self->errand);
    self->served = self->root;
    renewal_succeed(wind_up(self), buf_span(&copy), lifetime);
}

static void fail_for_login(struct client *self, const char *cause)
{
    struct error err;
    error_format(&err, "%s; run `postern %s %s`", cause, self->can_log_in ? "login" : "secret set",
                 self->can_log_in ? self->name : self->entry);
    fail(self, &err, 0);
}

static void deliver(struct client *self)
{
    struct oauth *oauth = &self->oauth;
    const char *token = oauth_access_token(oauth);
    if (token) {
        succeed(self, span_of(token), oauth_duration(oauth, "expires_in", UNSTATED_LIFETIME));
    } else if (self->can_log_in && oauth_needs_login(oauth)) {
        AUTO_FREE char *cause =
            mem_format("the login has expired or was revoked (%s)", oauth_text(oauth, "error"));
        fail_for_login(self, cause);
    } else {
        fail(self, &oauth->err, oauth->back_off);
    }
}

/* `postern secret set` keeps what it is given, which may have a line end. */
static struct span stored_text(const struct errand *errand)
{
    struct span text = buf_span(&errand->bytes);
    while (text.len && ascii_is_control(text.ptr[text.len - 1]))
        text.len--;
    return span_trim(text);
}

static void on_saved(struct errand *errand)
{
    struct client *self = CONTAINER_OF(errand, struct client, errand);
    struct error err = errand->err;
    /* `postern secret` does not take the lock. What the user has set or removed meanwhile holds. */
    bool is_saved = errand->outcome == ERRAND_OK || errand->outcome == ERRAND_ABSENT;

    errand_drop(errand);
    if (is_saved)
        buf_free(&self->unsaved);
    else
        timer_set(self->timer, SAVE_AGAIN_AFTER);
    error_format_prefix(&err, NOT_SAVED);
    if (!self->renewal)
        release(self);
    else if (is_saved)
        deliver(self);
    else
        fail(self, &err, 0);
}

static void write_entry(struct client *self, struct span value, void (*done)(struct errand *))
{
    errand_drop(&self->errand);
    self->errand.done = done;
    store_swap(self->sources->store, self->entry, buf_span(&self->found), value, &self->errand);
}

static void read_entry(struct client *self, void (*done)(struct errand *))
{
    errand_drop(&self->errand);
    self->errand.done = done;
    store_get(self->sources->store, self->entry, &self->errand);
}

static void on_answer(struct oauth *oauth)
{
    struct client *self = CONTAINER_OF(oauth, struct client, oauth);
    struct span next = span_of(oauth->is_good ? oauth_text(oauth, "refresh_token") : NULL);

    if (!self->entry || !next.len || span_equal(next, buf_span(&self->spent))) {
        deliver(self);
        return;
    }
    struct error err;
    if (!grant_note(self->lock, &self->root, buf_span(&self->spent), next, &err))
        log_line("credential %s: %s", self->name, err.text);
    buf_add(&self->unsaved, next);
    write_entry(self, buf_span(&self->unsaved), on_saved);
}

static void on_proved(struct errand *errand)
{
    struct client *self = CONTAINER_OF(errand, struct client, errand);
    AUTO_BUF struct buf form = {0};

    if (errand->outcome != ERRAND_OK) {
        error_format_prefix(
            &errand->err, "the refresh token is not used, since its successor could not be saved");
        fail(self, &errand->err, 0);
        return;
    }
    errand_drop(errand);
    buf_add(&form, buf_span(&self->ask));
    oauth_add_field(&form, "refresh_token", buf_text(&self->spent));
    oauth_post(&self->oauth, self->url, buf_span(&form));
}

static void refresh(struct client *self, struct span token)
{
    struct error err;
    if (!grant_note(self->lock, &self->root, token, token, &err)) {
        fail(self, &err, 0);
        return;
    }
    buf_add(&self->spent, token);
    self->renewal->must_finish = true;
    write_entry(self, buf_span(&self->found), on_proved);
}

static void on_read(struct errand *errand)
{
    struct client *self = CONTAINER_OF(errand, struct client, errand);
    struct span token = stored_text(errand);
    int64_t expires_at;

    if (errand->outcome == ERRAND_ABSENT)
        token = span_of(self->is_in_place ? NULL : self->renewal->inputs[OAUTH2_REFRESH_TOKEN]);
    else if (errand->outcome != ERRAND_OK) {
        fail(self, &errand->err, 0);
        return;
    }
    buf_add(&self->found, buf_span(&errand->bytes));
    self->root = grant_root(self->sources->state, self->entry, token);
    if (!token.len)
        fail_for_login(self, "there is no refresh token yet");
    else if (!grant_take_access(&token, &expires_at))
        refresh(self, token);
    else if (expires_at && expires_at <= clock_wall())
        fail_for_login(self, "the login has expired");
    else
        succeed(self, token,
                MIN(expires_at ? expires_at - clock_wall() : INT64_MAX, UNSTATED_LIFETIME));
}

static void take_lock(struct client *self)
{
    struct error err;
    bool is_held = false;

    if (!grant_try_lock(self->sources->state, self->entry, &self->lock, &is_held, &err)) {
        fail(self, &err, 0);
    } else if (is_held) {
        read_entry(self, on_read);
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
    struct client *self = context;
    if (buf_len(&self->unsaved))
        write_entry(self, buf_span(&self->unsaved), on_saved);
    else
        take_lock(self);
}

static struct client *client_new(const struct renewal *renewal)
{
    const struct type_config *type_config = &renewal->credential->type_config;
    const struct source *grant = type_config_input(type_config, OAUTH2_REFRESH_TOKEN);
    struct client *self = NEW(struct client);

    self->sources = renewal->sources;
    self->name = mem_strdup(renewal->name);
    self->url = mem_strdup(type_config->url);
    self->id = mem_strdup(type_config->client);
    self->is_in_place = grant && grant->kind == SOURCE_STORE;
    self->can_log_in = self->is_in_place && (type_config->device_url || type_config->authorize_url);
    self->oauth = (struct oauth){self->sources->http, self->id, .auth = type_config->client_auth,
                                 .time_limit = grant ? REFRESH_TIME_LIMIT : 0, .done = on_answer};
    self->lock = -1;
    self->timer = mem_check(evtimer_new(self->sources->loop, on_timer, self));

    oauth_add_field(&self->ask, "grant_type", grant ? "refresh_token" : "client_credentials");
    /* A login has asked for the scopes already, and the user may have granted fewer. */
    if (self->can_log_in)
        oauth_add_resource(&self->ask, type_config);
    else
        oauth_add_wishes(&self->ask, type_config);
    return self;
}

static void renew(struct renewal *renewal)
{
    const struct source *grant =
        type_config_input(&renewal->credential->type_config, OAUTH2_REFRESH_TOKEN);
    struct client *self = renewal->state = renewal->state ?: client_new(renewal);

    if (buf_len(&self->unsaved)) {
        struct error err = {NOT_SAVED};
        renewal_fail(renewal, &err, 0);
        return;
    }
    self->renewal = renewal;
    self->oauth.secret = renewal->inputs[OAUTH2_CLIENT_SECRET];
    if (!grant) {
        oauth_post(&self->oauth, self->url, buf_span(&self->ask));
        return;
    }
    mem_free(self->entry);
    self->entry = grant_entry(grant, renewal->inputs[OAUTH2_REFRESH_TOKEN]);
    self->lock_deadline = clock_steady() + GRANT_LOCK_WAIT;
    take_lock(self);
}

static void free_state(void *state)
{
    struct client *self = state;
    errand_drop(&self->errand);
    if (buf_len(&self->unsaved)) {
        AUTO_ERRAND struct errand last_try = {0};
        log_line("credential %s: its newest refresh token may be lost", self->name);
        store_swap(self->sources->store, self->entry, buf_span(&self->found),
                   buf_span(&self->unsaved), &last_try);
    }
    oauth_free(&self->oauth);
    timer_free(self->timer);
    file_close(&self->lock);
    buf_free(&self->ask);
    buf_free(&self->found);
    buf_free(&self->spent);
    buf_free(&self->unsaved);
    mem_free(self->entry);
    mem_free(self->name);
    mem_free(self->url);
    mem_free(self->id);
    mem_free(self);
}

/* Only an entry of the store changes by rotation. */
static bool is_same_grant(const void *state, const char *text)
{
    const struct client *self = state;
    REQUIRE(self && self->entry && text);
    if (!self->is_in_place) {
        AUTO_FREE char *entry = grant_entry(&(struct source){SOURCE_FILE}, text);
        return strcmp(entry, self->entry) == 0;
    }
    struct digest root = grant_root(self->sources->state, self->entry, span_of(text));
    return memcmp(&root, &self->served, sizeof root) == 0;
}

const struct kind_driver kind_oauth2 = {
    .inputs = {[OAUTH2_CLIENT_SECRET] = {SOURCE_FOR_LINE},
               [OAUTH2_REFRESH_TOKEN] = {SOURCE_FOR_LINE, .is_kept = true, .may_be_absent = true,
                                         .is_same_grant = is_same_grant}},
    .issues_tokens = true,
    .renew = renew,
    .free_state = free_state,
};
