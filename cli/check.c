/*
 * postern check: finds the errors in a policy file and in its secrets. It connects nowhere, and
 * only postern-broker reads the secrets.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "cli/client/broker_command.h"
#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/state.h"
#include "common/strlist.h"
#include "common/text.h"
#include "ipc/policy_snapshot.h"
#include "policy/file/locate.h"
#include "policy/host/registry_query.h"
#include "policy/host/source_paths.h"

static bool probe_file(const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s here", path);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, "%s is not an ordinary file; name one", path);
    return status.st_size > 0 || FAIL(err, "%s is empty; fill it before Postern starts", path);
}

/* Adds the broker's findings: see broker/secrets/commands/check_secrets.c. */
static bool ask_broker(const struct load_options *loaded, const char *state, struct buf *out,
                       struct error *err)
{
    /* With no state directory, as in a build with no HOME, the store's entries are only missing. */
    AUTO_FREE char *directory = state_find(state, err) ?: mem_strdup("/nonexistent");
    AUTO_FD int snapshot =
        snapshot_create(loaded->files, loaded->registries, (struct file_stamp){0}, err);
    AUTO(broker_command_free) struct broker_command child = {0};
    const struct broker_request request = {"check", directory, loaded->path, .snapshot = snapshot};
    return snapshot >= 0 && broker_command_start(&child, &request, err) &&
           broker_command_wait(&child, out, err);
}

static void check_secrets(const struct load_options *loaded, const char *state,
                          struct strlist *errors, struct strlist *warnings)
{
    AUTO_BUF struct buf found = {0};
    struct error err;
    if (!ask_broker(loaded, state, &found, &err))
        strlist_take(errors, mem_format("cannot check the secrets: %s", err.text));
    for (struct span rest = buf_span(&found); rest.len;) {
        struct strlist *list = span_take(&rest, 1).ptr[0] == 'W' ? warnings : errors;
        strlist_take(list, span_dup(span_take_until(&rest, '\0')));
    }
}

/* These are only warnings, because the gateway may run as another user or on another machine. */
static void probe_sources(const struct policy *policy, struct strlist *warnings)
{
    struct error err;
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        for (size_t j = 0; !credential->is_absent && j < CREDENTIAL_INPUTS_MAX; j++) {
            const struct source *source = credential_source(credential, j);
            bool is_command = source && source->kind == SOURCE_COMMAND;
            AUTO_FREE char *program = is_command ? source_find_command(policy, source, &err) : NULL;
            if (is_command && !program)
                strlist_take(warnings,
                             mem_format("credential \"%s\": %s", credential->name, err.text));
        }
    }
    strlist_add_all(warnings, (const char *const *)policy->notices.items);
    for (size_t i = 0; i < policy->network.trust.count; i++) {
        if (!probe_file(policy->network.trust.items[i], &err))
            strlist_take(warnings, mem_format("network.trust: %s", err.text));
    }
}

static json_t *list_to_json(const struct strlist *list)
{
    json_t *array = mem_check(json_array());
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, document_string(span_of(list->items[i])));
    return array;
}

/* With no program name in front, so that editors can follow FILE:LINE:COLUMN. */
static void print_lines(const char *label, const struct strlist *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        AUTO_BUF struct buf line = {0};
        text_add_escaped(&line, span_of(lines->items[i]));
        fprintf(stderr, "%s%s\n", label, buf_text(&line));
    }
}

static void print_summary(const char *path, const struct policy *policy)
{
    const struct {
        size_t count;
        const char *noun;
    } parts[] = {
        {policy->agent_count, "agent"},
        {policy->credential_count - (policy->network.via.user != NULL), "credential"},
        {policy->role_count, "role"},
    };
    AUTO_BUF struct buf out = {0};
    text_add_escaped(&out, span_of(path));
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buf_printf(&out, "%s%zu %s%s", i ? ", " : ": ok (", parts[i].count, parts[i].noun,
                   parts[i].count == 1 ? "" : "s");
    printf("%s)\n", buf_text(&out));
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    const char *chosen =
        arguments->operand_count ? arguments->operands[0] : arguments_value(arguments, "config");
    AUTO_FREE char *path = policy_locate(chosen, err);
    if (!path)
        return STATUS_USAGE;

    struct error first;
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {0};
    json_auto_t *registries = mem_check(json_object());
    json_auto_t *files = mem_check(json_object());
    const struct load_options options = {path, .files = files, .registries = registries,
                                         .diagnostics = &diagnostics};
    AUTO_POLICY struct policy *policy = policy_load_asking(&options, &first);
    AUTO_STRLIST struct strlist errors = {0}, warnings = {0};
    for (size_t i = 0; i < diagnostics.kept_count; i++)
        STRLIST_ADD(&errors, diagnostics.kept[i].text);
    if (policy && policy->credential_count)
        check_secrets(&options, arguments_value(arguments, "state"), &errors, &warnings);
    if (policy)
        probe_sources(policy, &warnings);
    else if (errors.count == 0)
        STRLIST_ADD(&errors, first.text);

    if (arguments_has(arguments, "json")) {
        json_auto_t *report = mem_check(
            json_pack("{sbsososo}", "ok", !errors.count, "file", document_string(span_of(path)),
                      "errors", list_to_json(&errors), "warnings", list_to_json(&warnings)));
        document_print(report, JSON_COMPACT);
    } else {
        print_lines("", &errors);
        print_lines("warning: ", &warnings);
        if (policy && !errors.count)
            print_summary(path, policy);
    }
    if (diagnostics.total > diagnostics.kept_count)
        error_format(err, "only the first %zu errors are shown", diagnostics.kept_count);
    return errors.count ? STATUS_USAGE : STATUS_GOOD;
}

const struct command command_check = {
    .name = "check",
    .operands = "[FILE]",
    .summary = "Find the errors in the policy file",
    .details =
        "Exits with 2 if there are any, or a secret is mistyped. A missing one is a warning.",
    .takes_json = true,
    .run = run,
};
