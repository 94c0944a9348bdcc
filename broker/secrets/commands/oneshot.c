#include "broker/secrets/commands/oneshot.h"

#include <stdio.h>
#include <stdlib.h>

#include "broker/httpclient/client.h"
#include "broker/reload.h"
#include "broker/secrets/commands/check.h"
#include "broker/secrets/commands/login.h"
#include "broker/secrets/commands/search.h"
#include "broker/secrets/commands/store_commands.h"
#include "broker/secrets/vault/vault.h"
#include "common/json.h"
#include "common/log.h"
#include "common/writable.h"
#include "ipc/policy_snapshot.h"
#include "policy/file/load.h"

static const struct {
    const char *name;
    once_fn *run;
} commands[] = {
    {"secret set", once_secret_set},
    {"secret list", once_secret_list},
    {"secret rm", once_secret_remove},
    {"secret import", once_secret_import},
    {"secret rekey", once_secret_rekey},
    {"login", once_login},
    {"search", once_search},
    {"history", once_search_history},
    {"check", once_check},
};

bool once_wait(struct once *once, struct errand *errand, struct error *err)
{
    while (errand->outcome == ERRAND_PENDING) {
        if (event_base_loop(once->sources->loop, EVLOOP_ONCE) != 0)
            log_fatal("the event loop has failed");
    }
    return errand->outcome == ERRAND_OK || FAIL(err, "%s", errand->err.text);
}

bool once_is_local(const struct once *once, const struct source *source)
{
    const struct policy *policy = once->sources->policy;
    bool needs_passphrase =
        source->kind == SOURCE_STORE && policy->store.lock == STORE_LOCK_PASSPHRASE;
    return sources_is_quick(policy, needs_passphrase ? &policy->store.source : source);
}

static const char *get_via_password(void *context)
{
    struct errand *password = context;
    return password->outcome == ERRAND_OK ? buf_text(&password->bytes) : NULL;
}

/* It may be the very secret that is about to be set, so only a call that needs it fails. */
static void fetch_via_password(struct once *once, struct errand *password)
{
    const struct credential *via = policy_credential(once->sources->policy, SPAN(VIA_CREDENTIAL));
    struct error ignored;

    http_ask_via_password(once->sources->http, get_via_password, password);
    if (!via)
        return;
    sources_fetch(once->sources, &via->source, SOURCE_FOR_HEADER, password);
    if (!once_wait(once, password, &ignored))
        errand_drop(password);
}

static bool run(once_fn *command, const json_t *request, const struct policy *policy,
                bool *is_misuse, struct error *err)
{
    AUTO_BUF struct buf trust = {0};
    AUTO_BUF struct buf roots = {0};
    /* The password of `network.via` may take a program, and a trust file may be missing. */
    bool is_offline = command == once_check || command == once_search_history;
    TRY(is_offline || config_read_certificates(policy, &trust, &roots, err));

    struct event_base *loop = mem_check(event_base_new());
    struct sources sources;
    struct once once = {&sources, json_object_get(request, "arguments")};
    struct errand password = {0};

    sources_open(&sources, loop, json_text(request, "state"));
    if (!is_offline)
        http_configure(sources.http, policy, buf_span(&trust), buf_span(&roots));
    sources_follow(&sources, policy);
    if (!is_offline)
        fetch_via_password(&once, &password);
    *is_misuse = false;
    bool is_done = command(&once, is_misuse, err);

    vault_log_out(sources.vault, ERRAND_FOREVER);
    errand_drop(&password);
    sources_close(&sources);
    event_base_free(loop);
    return is_done && ((fflush(stdout) == 0 && !ferror(stdout)) ||
                       FAIL_ERRNO(err, "cannot write to standard output"));
}

static bool dispatch(const json_t *request, bool *is_misuse, struct error *err)
{
    struct span name = span_of(json_text(request, "command"));
    for (size_t i = 0; i < COUNT_OF(commands) && json_text(request, "state"); i++) {
        if (!span_equal(name, span_of(commands[i].name)))
            continue;
        writable_use_state(json_text(request, "state"));
        const char *config = json_text(request, "config");
        json_t *flags = json_object_get(request, "run"); /* see policy/file/run_policy.h */
        int snapshot = (int)json_integer_value(json_object_get(request, "snapshot_fd"));
        AUTO_POLICY struct policy *policy =
            snapshot ? snapshot_load_policy(snapshot, config, flags, NULL, err)
                     : policy_load(&(struct load_options){config, .skips_services = true}, err);
        return policy && run(commands[i].run, request, policy, is_misuse, err);
    }
    return FAIL(err, "postern-broker is not for running by hand; use `postern` of its version");
}

int oneshot_main(const char *text)
{
    struct error err;
    json_auto_t *request = json_read(span_of(text), &err);
    bool is_misuse = true;

    if (dispatch(request, &is_misuse, &err))
        return EXIT_SUCCESS;
    log_line("%s", err.text);
    return is_misuse ? EXIT_USAGE : EXIT_FAILURE;
}
