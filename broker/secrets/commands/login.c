#include "broker/secrets/commands/login.h"

#include <signal.h>

#include "broker/secrets/store/store.h"
#include "broker/secrets/types/grant.h"
#include "broker/secrets/vault/vault.h"
#include "common/file.h"
#include "common/timer.h"

#define DEFAULT_INTERVAL (5 * CLOCK_SECOND)
#define SLOW_DOWN (5 * CLOCK_SECOND)
#define DEVICE_WAIT_MAX (CLOCK_SECOND * 60 * 30)

static void on_timer(evutil_socket_t fd, short what, void *loop)
{
    (void)fd, (void)what;
    event_base_loopbreak(loop);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct login *login = context;
    login->signal_number = number;
    event_base_loopbreak(login->sources->loop);
}

/* NULL for a signal that is ignored, as under nohup. */
static struct event *watch_signal(struct login *login, int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
        return NULL;
    struct event *event = mem_check(evsignal_new(login->sources->loop, number, on_signal, login));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch for signals");
    return event;
}

/* ^C is the usual way to give a login up, and the store's key may have taken a Vault token. */
void login_wait(struct login *login, int64_t delay)
{
    struct event_base *loop = login->sources->loop;
    struct event *events[] = {mem_check(evtimer_new(loop, on_timer, loop)),
                              watch_signal(login, SIGHUP), watch_signal(login, SIGINT),
                              watch_signal(login, SIGTERM)};
    timer_set(events[0], delay);
    if (event_base_dispatch(loop) < 0)
        log_fatal("the event loop has failed");
    for (size_t i = 0; i < COUNT_OF(events); i++)
        timer_free(events[i]);
    if (!login->signal_number)
        return;
    vault_log_out(login->sources->vault, LIFETIME_FOREVER);
    raise(login->signal_number);
}

static void on_response(void *loop)
{
    event_base_loopbreak(loop);
}

bool login_post(struct login *login, const char *url, const struct buf *form, struct error *err)
{
    struct event_base *loop = login->sources->loop;
    oauth_post(&login->client, url, buf_span(form),
               async_begin(&login->request, loop, on_response, loop));
    while (login->request.status == ASYNC_RUNNING)
        login_wait(login, HTTP_DEFAULT_TIME_LIMIT);
    return async_wait(&login->request, err);
}

/* The device flow (RFC 8628): the user types a code into a browser anywhere, while we poll. */
static bool show_user_code(const struct oauth_client *client, struct error *err)
{
    /* Google keeps the name from the RFC's drafts. */
    const char *page =
        oauth_text(client, "verification_uri") ?: oauth_text(client, "verification_url");
    const char *code = oauth_text(client, "user_code");
    if (!page || !code || !oauth_text(client, "device_code"))
        return FAIL(err, "the OAuth server's answer has no code for a device; check device_url");
    log_line("open %s and enter the code %s", page, code);
    return true;
}

static bool poll_for_token(struct login *login, const struct buf *form, struct error *err)
{
    const struct oauth_client *client = &login->client;
    int64_t interval = oauth_duration(client, "interval", DEFAULT_INTERVAL);
    int64_t deadline = clock_steady() +
                       MIN(oauth_duration(client, "expires_in", DEVICE_WAIT_MAX), DEVICE_WAIT_MAX);

    while (clock_steady() + interval < deadline) {
        login_wait(login, interval);
        if (login_post(login, login->config->url, form, err))
            return true;
        struct span code = span_of(oauth_text(client, "error"));
        if (span_equal(code, SPAN("slow_down"))) {
            interval += SLOW_DOWN;
        } else if (login->request.status == ASYNC_FAILED) {
            log_line("%s; trying again", err->text);
            interval = MAX(2 * interval, client->retry_after);
        } else if (!span_equal(code, SPAN("authorization_pending"))) {
            return false;
        }
    }
    return FAIL(err, "the code has expired; start again");
}

static bool login_by_device(struct login *login, struct error *err)
{
    AUTO_BUF struct buf form = {0};
    oauth_add_scope_and_params(&form, login->config);
    TRY(login_post(login, login->config->device_url, &form, err) &&
        show_user_code(&login->client, err));

    /* The two endpoints need not take the client's secret in the same way. */
    login->client.auth = login->config->client_auth;
    buf_clear(&form);
    oauth_add_field(&form, "grant_type", "urn:ietf:params:oauth:grant-type:device_code");
    oauth_add_field(&form, "device_code", oauth_text(&login->client, "device_code"));
    oauth_add_resource(&form, login->config);
    return poll_for_token(login, &form, err);
}

static bool choose_flow(const struct oneshot *oneshot, const struct credential *credential,
                        bool *uses_device, struct error *err)
{
    const char *name = json_text(oneshot->arguments, "credential");
    const char *flow = json_text(oneshot->arguments, "flow");
    if (!credential)
        return FAIL(err, "the policy has no credential called %s; `postern check` lists them",
                    name);

    const struct type_config *config = &credential->type_config;
    if (!config->device_url && !config->authorize_url)
        return FAIL(err,
                    "credential %s has no way to log in; it needs oauth2 with device_url or "
                    "authorize_url",
                    name);
    if (type_config_input(config, OAUTH2_REFRESH_TOKEN)->kind != SOURCE_STORE)
        return FAIL(err,
                    "credential %s reads its refresh_token from outside the store, where a "
                    "login is kept; remove that key",
                    name);
    *uses_device = flow ? strcmp(flow, "device") == 0 : config->device_url != NULL;
    return (*uses_device ? config->device_url : config->authorize_url) ||
           FAIL(err, "credential %s has no %s; add it, or use the other flow", name,
                *uses_device ? "device_url" : "authorize_url");
}

/* The steps that can fail come before the user is asked for anything. */
static bool prepare(struct login *login, struct async_op *client_secret, struct error *err)
{
    struct sources *sources = login->sources;
    const struct source *source = type_config_input(login->config, OAUTH2_CLIENT_SECRET);
    AUTO_ASYNC struct async_op check = {0};

    store_check(sources->store, async_begin(&check, sources->loop, NULL, NULL));
    TRY(async_wait(&check, err));
    if (source && !source_fetch_now(sources, source, SOURCE_FOR_LINE, client_secret, err))
        return FAIL_WITHIN(err, "client_secret");
    login->client = (struct oauth_client){sources->http, login->config->client,
                                          client_secret->value, login->config->client_auth};
    return true;
}

/* The store's entry for the response, or NULL. */
static struct secret *grant_of(const struct login *login, struct error *err)
{
    const struct oauth_client *client = &login->client;
    int64_t lifetime = oauth_duration(client, "expires_in", 0);

    if (client->refresh_token)
        return secret_ref(client->refresh_token);
    if (!oauth_check_token(client, &login->request, err))
        return NULL;
    if (lifetime)
        log_line("the server gave no refresh token, so this login lasts %lld minutes; most give "
                 "one for the scope offline_access",
                 (long long)(lifetime / CLOCK_SECOND / 60));
    return grant_format_access(client->access_token, lifetime ? clock_wall() + lifetime : 0);
}

static bool save_grant(struct login *login, struct error *err)
{
    struct sources *sources = login->sources;
    const char *entry = type_config_input(login->config, OAUTH2_REFRESH_TOKEN)->where;
    int64_t deadline = clock_steady() + GRANT_LOCK_WAIT;
    AUTO_SECRET struct secret *grant = grant_of(login, err);
    AUTO_ASYNC struct async_op put = {0};
    AUTO_FD int lock = -1;

    TRY(grant);
    for (bool is_held = false; clock_steady() < deadline; login_wait(login, GRANT_LOCK_POLL)) {
        TRY(grant_try_lock(sources->state, entry, &lock, &is_held, err));
        if (!is_held)
            continue;
        store_put(sources->store, "login", entry, grant,
                  async_begin(&put, sources->loop, NULL, NULL));
        TRY(async_wait(&put, err));
        log_line("logged in; the grant is in the store as %s", entry);
        return true;
    }
    return FAIL(err, "a running instance holds the earlier grant; see its log, and log in again");
}

bool oneshot_login(struct oneshot *oneshot, struct error *err)
{
    const struct credential *credential = policy_credential(
        oneshot->sources->policy, span_of(json_text(oneshot->arguments, "credential")));
    bool uses_device = false;
    oneshot->is_usage_error = !choose_flow(oneshot, credential, &uses_device, err);
    TRY(!oneshot->is_usage_error);

    AUTO_ASYNC struct async_op client_secret = {0};
    struct login login = {oneshot->sources, &credential->type_config,
                          json_is_true(json_object_get(oneshot->arguments, "opens"))};
    bool is_done = prepare(&login, &client_secret, err) &&
                   (uses_device ? login_by_device : login_by_browser)(&login, err) &&
                   save_grant(&login, err);
    async_clear(&login.request);
    oauth_clear(&login.client);
    return is_done;
}
