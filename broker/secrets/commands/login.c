#include "broker/secrets/commands/login.h"

#include <signal.h>

#include "broker/secrets/store/store.h"
#include "broker/secrets/types/grant.h"
#include "broker/secrets/vault/vault.h"
#include "common/file.h"
#include "common/timer.h"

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
    event_base_loopbreak(login->once->sources->loop);
}

/* NULL for a signal that is ignored, as under nohup. */
static struct event *watch_signal(struct login *login, int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
        return NULL;
    struct event *event =
        mem_check(evsignal_new(login->once->sources->loop, number, on_signal, login));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch for signals");
    return event;
}

/* ^C is the usual way to give a login up, and the store's key may have taken a Vault token. */
void login_wait(struct login *login, int64_t delay)
{
    struct event_base *loop = login->once->sources->loop;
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
    vault_log_out(login->once->sources->vault, ERRAND_FOREVER);
    raise(login->signal_number);
}

static void on_answer(struct oauth *oauth)
{
    event_base_loopbreak(CONTAINER_OF(oauth, struct login, oauth)->once->sources->loop);
}

bool login_post(struct login *login, const char *url, const struct buf *form, struct error *err)
{
    oauth_post(&login->oauth, url, buf_span(form));
    while (login->oauth.call)
        login_wait(login, HTTP_DEFAULT_TIME_LIMIT);
    return login->oauth.is_good || FAIL(err, "%s", login->oauth.err.text);
}

static bool choose_flow(const struct once *once, const struct credential *credential,
                        bool *uses_device, struct error *err)
{
    const char *name = json_text(once->arguments, "credential");
    const char *flow = json_text(once->arguments, "flow");
    if (!credential)
        return FAIL(err, "the policy has no credential called %s; `postern check` lists them",
                    name);

    const struct type_config *type_config = &credential->type_config;
    if (!type_config->device_url && !type_config->authorize_url)
        return FAIL(err,
                    "credential %s has no way to log in; it needs oauth2 with device_url or "
                    "authorize_url",
                    name);
    if (type_config_input(type_config, OAUTH2_REFRESH_TOKEN)->kind != SOURCE_STORE)
        return FAIL(err,
                    "credential %s reads its refresh_token from outside the store, where a "
                    "login is kept; remove that key",
                    name);
    *uses_device = flow ? strcmp(flow, "device") == 0 : type_config->device_url != NULL;
    return (*uses_device ? type_config->device_url : type_config->authorize_url) ||
           FAIL(err, "credential %s has no %s; add it, or use the other flow", name,
                *uses_device ? "device_url" : "authorize_url");
}

/* What can fail does so before the user is asked for anything. */
static bool prepare(struct login *login, struct errand *secret, struct error *err)
{
    struct sources *sources = login->once->sources;
    const struct source *source = type_config_input(login->type_config, OAUTH2_CLIENT_SECRET);
    AUTO_ERRAND struct errand check = {0};

    store_check(sources->store, &check);
    TRY(once_wait(login->once, &check, err));
    login->oauth = (struct oauth){sources->http, login->type_config->client,
                                  .auth = login->type_config->client_auth, .done = on_answer};
    if (!source)
        return true;
    sources_fetch(sources, source, SOURCE_FOR_LINE, secret);
    if (!once_wait(login->once, secret, err))
        return FAIL_WITHIN(err, "client_secret");
    login->oauth.secret = buf_text(&secret->bytes);
    return true;
}

static bool describe_grant(struct oauth *oauth, struct buf *grant, struct error *err)
{
    const char *refresh_token = oauth_text(oauth, "refresh_token");
    const char *access_token = oauth_access_token(oauth);
    int64_t lifetime = oauth_duration(oauth, "expires_in", 0);

    if (refresh_token) {
        buf_add_text(grant, refresh_token);
        return true;
    }
    if (!access_token)
        return FAIL(err, "%s", oauth->err.text);
    if (lifetime)
        log_line("the server gave no refresh token, so this login lasts %lld minutes; most give "
                 "one for the scope offline_access",
                 (long long)(lifetime / CLOCK_SECOND / 60));
    grant_format_access(grant, access_token, lifetime ? clock_wall() + lifetime : 0);
    return true;
}

static bool keep(struct login *login, struct error *err)
{
    struct sources *sources = login->once->sources;
    const char *entry = type_config_input(login->type_config, OAUTH2_REFRESH_TOKEN)->where;
    int64_t deadline = clock_steady() + GRANT_LOCK_WAIT;
    AUTO_BUF struct buf grant = {0};
    AUTO_ERRAND struct errand put = {0};
    AUTO_FD int lock = -1;

    TRY(describe_grant(&login->oauth, &grant, err));
    for (bool is_held = false; clock_steady() < deadline; login_wait(login, GRANT_LOCK_POLL)) {
        TRY(grant_try_lock(sources->state, entry, &lock, &is_held, err));
        if (!is_held)
            continue;
        store_put(sources->store, entry, buf_span(&grant), &put);
        TRY(once_wait(login->once, &put, err));
        log_line("logged in; the grant is in the store as %s", entry);
        return true;
    }
    return FAIL(err, "a running instance holds the earlier grant; see its log, and log in again");
}

bool once_login(struct once *once, bool *is_misuse, struct error *err)
{
    const struct credential *credential =
        policy_credential(once->sources->policy, span_of(json_text(once->arguments, "credential")));
    bool uses_device = false;
    *is_misuse = !choose_flow(once, credential, &uses_device, err);
    TRY(!*is_misuse);

    AUTO_ERRAND struct errand secret = {0};
    struct login login = {once, &credential->type_config,
                          json_is_true(json_object_get(once->arguments, "opens"))};
    bool is_done = prepare(&login, &secret, err) &&
                   (uses_device ? login_by_device : login_by_browser)(&login, err) &&
                   keep(&login, err);
    oauth_free(&login.oauth);
    return is_done;
}
