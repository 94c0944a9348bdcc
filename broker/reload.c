#include "broker/reload.h"

#include "broker/health.h"
#include "broker/httpclient/client.h"
#include "broker/run_session.h"
#include "common/json.h"
#include "common/log.h"
#include "ipc/policy_snapshot.h"
#include "policy/host/registry_query.h"

#define RECORDED_NAMES_MAX ((size_t)1000)

static void swap_bufs(struct buf *a, struct buf *b)
{
    struct buf first = *a;
    *a = *b;
    *b = first;
}

/* Asking a package client blocks, so it is done only before the loop serves anybody. */
static struct policy *read_policy(struct broker *broker, struct snapshot *inputs, struct error *err)
{
    /* P1: a run starts with the very policy that its launcher has built the sandbox for. */
    if (broker->options.run && !broker->policy)
        return snapshot_load_policy(broker->options.snapshot_fd, broker->options.config,
                                    broker->options.run, &inputs->stamp, err);
    const struct load_options options = {broker->options.config, broker->options.run, inputs->files,
                                         broker->registries, broker->chosen_sources};
    return broker->policy ? policy_load(&options, err) : policy_load_asking(&options, err);
}

/* A restart is not a reload: an edit that nobody has applied must not take effect by it. */
static bool restore_snapshot(struct broker *broker, struct snapshot *snapshot)
{
    const struct broker_options *options = &broker->options;
    struct error err;

    REQUIRE(!broker->policy && options->snapshot_fd && snapshot_exists(options->snapshot_fd));
    if (!snapshot_restore(snapshot, options->snapshot_fd, &err)) {
        log_line("reading %s, since the copy of the last good policy is of no use: %s",
                 options->config, err.text);
        return false;
    }
    json_object_update(broker->registries, snapshot->registries);
    json_object_update(broker->chosen_sources, snapshot->chosen_sources);

    struct file_stamp now = file_stamp_of(options->config);
    if (!file_stamp_equal(&now, &snapshot->stamp))
        log_line("going on with the last good policy; %s has changed since, and `postern reload` "
                 "applies it",
                 options->config);
    return true;
}

static void save_snapshot(const struct broker *broker, const struct snapshot *snapshot)
{
    struct error err;
    if (broker->options.snapshot_fd && !snapshot_save(snapshot, broker->options.snapshot_fd, &err))
        log_line("cannot keep a copy of the policy, so a new broker would read %s again: %s",
                 broker->options.config, err.text);
}

static char *describe_listen(const struct policy *policy)
{
    return mem_strdup(policy->listen_proxy ?: "");
}

static char *describe_console(const struct policy *policy)
{
    const struct console_settings *console = &policy->console;
    return mem_format("%s\n%s\n%s", console->address ?: "", console->cert ?: "",
                      console->key ?: "");
}

static char *describe_exports(const struct policy *policy)
{
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; policy->run_agent && i < policy->run_agent->exports.count; i++) {
        const struct export *export = &policy->run_agent->exports.items[i];
        buf_printf(&text, "%d %s %s %s\n", export->kind, export->name,
                   export->credential ? export->credential->name : "", export->text);
    }
    return span_dup(buf_span(&text));
}

json_t *reload_list_unapplied(const struct broker *broker)
{
    json_t *lines = mem_check(json_array());
    AUTO_FREE char *listen = describe_listen(broker->policy);
    AUTO_FREE char *console = describe_console(broker->policy);
    AUTO_FREE char *exports = describe_exports(broker->policy);

    if (strcmp(exports, broker->first_exports) != 0)
        json_array_append_new(
            lines,
            json_string("the agent's variables or files have changed, which takes a new run; "
                        "the command keeps those that it started with"));
    if (broker->options.run)
        return lines;
    if (!broker->options.listen && strcmp(listen, broker->first_listen) != 0)
        json_array_append_new(
            lines, json_sprintf("listen.proxy has changed, which takes a restart; still on %s",
                                broker->shared_port.bound));
    if (strcmp(console, broker->first_console) != 0)
        json_array_append_new(
            lines, json_sprintf("listen.console has changed, which takes a restart; the console is "
                                "still %s",
                                broker->console_link ? "open as before" : "off"));
    return lines;
}

static void report_failing(const json_t *credentials)
{
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        const json_t *credential = json_array_get(credentials, i);
        log_line("requests that need credential %s get 503 until this is fixed: %s",
                 json_text(credential, "name"), json_text(credential, "error"));
    }
}

static void record_failing(struct audit *audit, const json_t *credentials)
{
    json_auto_t *names = mem_check(json_array());
    for (size_t i = 0; i < MIN(json_array_size(credentials), RECORDED_NAMES_MAX); i++)
        json_array_append(names, json_object_get(json_array_get(credentials, i), "name"));
    audit_json(audit, "failing_credentials", names);
}

/* The caller frees the policy that this replaces. */
static bool load(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;
    AUTO(snapshot_free) struct snapshot inputs = {0};
    bool is_restored = !options->run && restore_snapshot(broker, &inputs);
    if (!is_restored)
        inputs = (struct snapshot){mem_check(json_object()), json_incref(broker->registries),
                                   json_incref(broker->chosen_sources),
                                   file_stamp_of(options->config ?: "")};

    AUTO_POLICY struct policy *policy = read_policy(broker, &inputs, err);
    TRY(policy);
    TRY(!broker->run || run_can_follow(broker->run, options->config, broker->policy, policy, err));
    if ((!is_restored && !http_read_trust(policy, &inputs.trust, &inputs.roots, err)) ||
        !secret_cache_load(broker->runtime.secrets, policy, buf_span(&inputs.trust),
                           buf_span(&inputs.roots), err))
        return FAIL_WITHIN(err, "%s", options->config ?: "the flags");
    if (!is_restored && !options->run)
        save_snapshot(broker, &inputs);
    /* `postern run` shows them itself, unless it is to be quiet. */
    for (size_t i = 0; !options->run && i < policy->notices.count; i++)
        log_line("%s", policy->notices.items[i]);

    swap_bufs(&broker->trust, &inputs.trust);
    swap_bufs(&broker->roots, &inputs.roots);
    broker->runtime.policy = broker->policy = TAKE(policy);
    broker->policy_stamp = inputs.stamp;
    return true;
}

bool reload_first(struct broker *broker, struct error *err)
{
    broker->registries = mem_check(json_object());
    broker->chosen_sources = mem_check(json_object());
    TRY(load(broker, err));
    broker->first_listen = describe_listen(broker->policy);
    broker->first_console = describe_console(broker->policy);
    broker->first_exports = describe_exports(broker->policy);
    return true;
}

void reload_configure_proxy(const struct broker *broker)
{
    struct message_configure configure = {
        .resolver = span_of(broker->policy->network.resolver),
        .trust = buf_span(&broker->trust),
        .roots = buf_span(&broker->roots),
        .limits = broker->policy->limits,
    };
    proxy_link_send(broker->runtime.proxy,
                    &(struct message){MESSAGE_CONFIGURE, .configure = configure});
}

bool reload_policy(struct broker *broker, struct error *err)
{
    struct audit *audit = broker->runtime.audit;
    struct policy *previous = broker->policy;

    /* Requests that are ready go first, or a change of their secrets would have them refused. */
    authz_send_leases(broker->authz);

    bool is_loaded = load(broker, err);
    json_auto_t *failing =
        is_loaded ? health_failing_credentials(broker, SECRET_STAGE_FETCH) : NULL;
    audit_begin(audit, "reload");
    audit_bool(audit, "ok", is_loaded);
    audit_text(audit, "error", is_loaded ? NULL : err->text);
    record_failing(audit, failing);
    audit_end(audit);
    if (!is_loaded) {
        log_line("the reload failed, and nothing has changed: %s", err->text);
        return false;
    }

    audit_configure(audit, &broker->policy->audit, broker->policy_stamp, !broker->run);
    sessions_follow_policy(broker->sessions);
    policy_free(previous);
    reload_configure_proxy(broker);
    health_publish(broker);
    /* A run's standard error is the agent's screen. */
    if (broker->run) {
        run_note_reload(broker->run);
        return true;
    }
    log_line("reloaded %s", broker->options.config);
    report_failing(failing);
    json_auto_t *unapplied = reload_list_unapplied(broker);
    for (size_t i = 0; i < json_array_size(unapplied); i++)
        log_line("%s", json_string_value(json_array_get(unapplied, i)));
    return true;
}

void reload_free(struct broker *broker)
{
    policy_free(broker->policy);
    buf_free(&broker->trust);
    buf_free(&broker->roots);
    json_decref(broker->registries);
    json_decref(broker->chosen_sources);
    mem_free(broker->first_listen);
    mem_free(broker->first_console);
    mem_free(broker->first_exports);
}
