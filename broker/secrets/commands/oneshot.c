#include "broker/secrets/commands/oneshot.h"

#include <stdio.h>
#include <stdlib.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/vault/vault.h"
#include "common/log.h"
#include "common/writable.h"
#include "ipc/policy_snapshot.h"
#include "policy/file/load.h"

static const struct oneshot_command {
    const char *name;
    oneshot_fn *run;
    bool is_offline; /* it runs no program for `network.via`, and needs no certificates */
} commands[] = {
    {"secret set", oneshot_secret_set},
    {"secret list", oneshot_secret_list},
    {"secret rm", oneshot_secret_remove},
    {"secret import", oneshot_secret_import},
    {"secret rekey", oneshot_secret_rekey},
    {"login", oneshot_login},
    {"search", oneshot_search},
    {"history", oneshot_search_history, .is_offline = true},
    {"imports", oneshot_search_imports, .is_offline = true},
    {"check", oneshot_check, .is_offline = true},
    {"describe login", oneshot_describe_login, .is_offline = true},
};

static struct secret *get_via_password(void *fetch)
{
    return ((struct async_op *)fetch)->value;
}

/* It may be the very secret that is about to be set, so only a call that needs it fails. */
static void fetch_via_password(struct oneshot *oneshot, struct async_op *fetch)
{
    const struct via *via = &oneshot->sources->policy->network.via;
    http_set_via_password(oneshot->sources->http, get_via_password, fetch);
    if (!via->user)
        return;
    source_fetch(oneshot->sources, &via->password, SOURCE_FOR_HEADER,
                 oneshot_begin(oneshot, fetch));
    async_run(fetch);
}

static bool run(const struct oneshot_command *command, struct oneshot *oneshot, const char *state,
                const struct policy *policy, struct error *err)
{
    AUTO_BUF struct buf trust = {0};
    AUTO_BUF struct buf roots = {0};
    TRY(command->is_offline || http_read_trust(policy, &trust, &roots, err));

    struct event_base *loop = mem_check(event_base_new());
    struct async_op via_password = {0};

    oneshot->sources = sources_new(loop, state);
    sources_configure(oneshot->sources, policy, buf_span(&trust), buf_span(&roots));
    if (!command->is_offline)
        fetch_via_password(oneshot, &via_password);
    oneshot->is_usage_error = false;
    bool is_done = command->run(oneshot, err);

    vault_log_out(oneshot->sources->vault, LIFETIME_FOREVER);
    async_clear(&via_password);
    sources_free(oneshot->sources);
    event_base_free(loop);
    return is_done && ((fflush(stdout) == 0 && !ferror(stdout)) ||
                       FAIL_ERRNO(err, "cannot write to standard output"));
}

/* If `postern` has loaded the policy already, it passes a snapshot, so that both see the same. */
static struct policy *load_policy(const json_t *request, struct error *err)
{
    const char *path = json_text(request, "config");
    int snapshot = (int)json_integer_value(json_object_get(request, "snapshot_fd"));
    return snapshot
               ? snapshot_load_policy(snapshot, path, json_object_get(request, "run"), NULL, err)
               : policy_load(&(struct load_options){path, .skips_services = true}, err);
}

static bool dispatch(const json_t *request, struct oneshot *oneshot, struct error *err)
{
    const char *state = json_text(request, "state");
    struct span name = span_of(json_text(request, "command"));

    for (size_t i = 0; i < COUNT_OF(commands) && state; i++) {
        if (!span_equal(name, span_of(commands[i].name)))
            continue;
        writable_use_state(state);
        AUTO_POLICY struct policy *policy = load_policy(request, err);
        return policy && run(&commands[i], oneshot, state, policy, err);
    }
    return FAIL(err, "postern-broker is not for running by hand; use `postern` of its version");
}

int oneshot_main(const char *text)
{
    struct error err;
    json_auto_t *request = json_read(span_of(text), &err);
    struct oneshot oneshot = {.arguments = json_object_get(request, "arguments"),
                              .is_usage_error = true};

    if (dispatch(request, &oneshot, &err))
        return EXIT_SUCCESS;
    log_line("%s", err.text);
    return oneshot.is_usage_error ? EXIT_USAGE : EXIT_FAILURE;
}
