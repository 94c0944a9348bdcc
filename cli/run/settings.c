#include "cli/run/settings.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/encode.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/writable.h"
#include "ipc/policy_snapshot.h"
#include "policy/file/locate.h"
#include "policy/host/registry_query.h"
#include "policy/host/source_paths.h"

#define PRINCIPAL_MAX (4 * KIB)

/* The flags that add to the policy. Each repeats. */
static const char *const policy_flags[] = {"service", "secret", "allow", "deny", "ask", "unlisted"};
/* The flags that are keys of `sandbox:` too. */
static const char *const sandbox_flags[] = {"workspace", "read", "write", "protect",
                                            "hide",      "show", "keep",  "env",
                                            "memory",    "pids", "home"};

/* For mem_free, or NULL. With bwrap, a directory that holds the home directory is no workspace. */
static char *find_workspace(const struct backend *backend)
{
    AUTO_FREE char *here = realpath(".", NULL);
    AUTO_FREE char *home = realpath(getenv("HOME") ?: "", NULL);
    bool holds_home = here && home && writable_root_of(&(struct strlist){&here, 1}, home);
    return holds_home && backend == &backend_bwrap ? NULL : TAKE(here);
}

/* Leaves out a name with a link that an agent can have made, and one that is not UTF-8. */
static json_t *name_directory(void)
{
    AUTO_FREE char *real = realpath(".", NULL);
    AUTO_FREE char *logical = get_current_dir_name();
    json_t *names = mem_check(json_array());

    json_array_append_new(names, json_string(real));
    AUTO_FREE char *resolved = logical ? writable_resolve(writable_past(), logical) : NULL;
    if (resolved)
        json_array_append_new(names, json_string(logical));
    return names;
}

static bool fill_document(json_t *document, const struct backend *backend,
                          const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *here = find_workspace(backend);
    const char *value;

    TRY(document_set(document, "agent", arguments_value(arguments, "agent"), err) &&
        document_set(document, "role", arguments_value(arguments, "role"), err) &&
        document_set(document, "principal", arguments_value(arguments, "principal"), err));
    for (size_t flag = 0; flag < COUNT_OF(policy_flags); flag++) {
        for (size_t i = 0; (value = arguments_value_at(arguments, policy_flags[flag], i)); i++)
            TRY(document_append(document, policy_flags[flag], value, err));
    }
    json_object_set_new(document, "directory", name_directory());
    TRY(!here || document_append(document, "writable", here, err));
    for (size_t i = 0; (value = arguments_value_at(arguments, "write", i)); i++) {
        AUTO_FREE char *path = locate_path(NULL, span_of(value), err);
        TRY(path && document_append(document, "writable", path, err));
    }
    return true;
}

static bool apply_flags(struct run_settings *settings, const struct arguments *arguments,
                        struct error *err)
{
    settings->sandbox_flags = mem_check(json_array());
    for (size_t flag = 0; flag < COUNT_OF(sandbox_flags); flag++) {
        const char *name = sandbox_flags[flag], *value;
        for (size_t i = 0; (value = arguments_value_at(arguments, name, i)); i++) {
            if (!sandbox_settings_set(settings->sandbox, settings->policy, name, value, err))
                return FAIL_WITHIN(err, "--%s", name);
            AUTO_BUF struct buf text = {0};
            base64_encode(&text, span_of(value));
            json_array_append_new(settings->sandbox_flags,
                                  json_pack("{s:s, s:s}", "key", name, "value", buf_text(&text)));
        }
    }
    return true;
}

const struct backend *settings_find_backend(const char *name, struct error *err)
{
    if (!name || strcmp(name, "auto") == 0)
        name = getenv("POSTERN_BACKEND");
    if (!name || !name[0] || strcmp(name, "auto") == 0 || strcmp(name, backend_bwrap.name) == 0)
        return &backend_bwrap;
    if (strcmp(name, backend_users.name) == 0)
        return &backend_users;
    error_format(err, "there is no back end \"%s\"; choose auto, bwrap or users", name);
    return NULL;
}

bool settings_prepare(struct run_settings *settings, const struct arguments *arguments,
                      struct error *err)
{
    settings->backend = settings_find_backend(arguments_value(arguments, "backend"), err);
    TRY(settings->backend);
    settings->preparation.may_share_network = arguments_has(arguments, "host-network");
    if (settings->backend->prepare)
        return settings->backend->prepare(&settings->preparation, err);
    return !settings->preparation.may_share_network ||
           FAIL(err, "--host-network is for the users back end; bwrap has a network of its own");
}

static bool check_identity(const struct policy *policy, const struct arguments *arguments,
                           struct error *err)
{
    const char *role = arguments_value(arguments, "role");
    const char *principal = arguments_value(arguments, "principal");

    if (principal && (!principal[0] || strlen(principal) > PRINCIPAL_MAX))
        return FAIL(err, "--principal takes a name of 1 to %zu bytes", PRINCIPAL_MAX);
    return !role || policy_role(policy, span_of(role)) ||
           FAIL(err, "--role: the policy has no role \"%.128s\"; add it under `roles`", role);
}

/* On a terminal a waiting request only rings the bell, as a line would wreck the agent's screen. */
static void add_approval_notice(struct policy *policy, const struct arguments *arguments)
{
    const struct role *role = policy_role(policy, span_of(arguments_value(arguments, "role")));
    const struct agent *agent = policy->run_agent;
    bool asks = agent->rules.asks_rest || agent->rules.items[VERDICT_ASK].count ||
                (role && role->rules.items[VERDICT_ASK].count);

    for (size_t i = 0; i < agent->mcp.count; i++)
        asks |= agent->mcp.servers[i].tools[VERDICT_ASK].count > 0;
    if (asks && isatty(STDERR_FILENO))
        policy_notice(policy, "the bell rings when a request needs approval; answer with `postern "
                              "approvals --watch` in another terminal");
}

static void check_notify(struct policy *policy)
{
    struct error cause;
    AUTO_FREE char *program =
        policy->notify.where ? source_find_command(policy, &policy->notify, &cause) : NULL;
    if (policy->notify.where && !program)
        policy_notice(policy, "the `notify` command will not run: %s", cause.text);
}

/* The only read of the policy's files in a run, until a reload. */
static bool load_policy(struct run_settings *settings, struct error *err)
{
    struct file_stamp stamp = file_stamp_of(settings->config ?: "");
    json_auto_t *files = mem_check(json_object());
    settings->policy = policy_load_asking(
        &(struct load_options){settings->config, settings->document, files}, err);
    return settings->policy && (settings->snapshot = snapshot_create(files, NULL, stamp, err)) >= 0;
}

static bool read_timeout(int64_t *timeout, const char *text, struct error *err)
{
    if (text && !quantity_parse_duration(span_of(text), timeout, err))
        return FAIL_WITHIN(err, "--timeout");
    return !text || *timeout || FAIL(err, "--timeout is zero; leave the flag out for no limit");
}

bool settings_read(struct run_settings *settings, const struct arguments *arguments,
                   struct error *err)
{
    settings->command = arguments->operand_count ? arguments->operands[0] : NULL;
    settings->console = arguments_value(arguments, "console");
    if (settings->console && !settings->console[0])
        settings->console = "127.0.0.1:0";
    settings->state = state_find(arguments_value(arguments, "state"), err);
    settings->document = mem_check(json_object());
    TRY(settings->state &&
        read_timeout(&settings->timeout, arguments_value(arguments, "timeout"), err));
    writable_use_state(settings->state);

    /* Later readers of the list of writable paths have no way to report a damaged one. */
    AUTO_STRLIST struct strlist roots = {0};
    TRY(writable_list(&roots, err) &&
        fill_document(settings->document, settings->backend, arguments, err) &&
        policy_locate_optional(arguments_value(arguments, "config"), &settings->config, err));
    TRY(load_policy(settings, err) && check_identity(settings->policy, arguments, err));
    add_approval_notice(settings->policy, arguments);
    check_notify(settings->policy);
    settings->sandbox = &settings->policy->run_agent->sandbox;
    TRY(apply_flags(settings, arguments, err));
    settings->copy = arguments_value(arguments, "copy");
    if (settings->copy && settings->sandbox->workspace != WORKSPACE_COPY)
        return FAIL(err,
                    "--copy names a private copy, but the workspace is `%s`; add --workspace copy",
                    workspace_names[settings->sandbox->workspace]);

    const struct strlist *notices = &settings->policy->notices;
    for (size_t i = 0; i < notices->count && !arguments_has(arguments, "quiet"); i++)
        log_line("%s", notices->items[i]);
    return true;
}

void settings_free(struct run_settings *settings)
{
    mem_free(settings->state);
    mem_free(settings->config);
    json_decref(settings->document);
    json_decref(settings->sandbox_flags);
    policy_free(settings->policy);
    file_close(&settings->snapshot);
}
