/*
 * postern check: finds the mistakes in a policy file and in its secrets. It connects nowhere, and
 * only postern-broker reads the secrets.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/spawn.h"
#include "common/state.h"
#include "common/strlist.h"
#include "common/text.h"
#include "ipc/message.h"
#include "policy/file/load.h"
#include "policy/policy_sources.h"

#define FINDINGS_SIZE_MAX (256 * MIB)

struct findings {
    struct error *items;
    size_t count;
};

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

static bool probe_command(const struct policy *policy, const struct source *source,
                          struct error *err)
{
    AUTO_FREE char *program = inputs_find_command(policy, source, err);
    return program != NULL;
}

/* Adds the broker's findings: see broker/secrets/commands/check.h. */
static bool ask_broker(const char *path, const char *state, const struct load_terms *terms,
                       struct buf *out, struct error *err)
{
    AUTO_JSON json_t *request = mem_check(json_pack("{ss}", "command", "check"));
    AUTO_JSON json_t *given =
        mem_check(json_pack("{sOsO}", "registries", terms->registries, "files", terms->files));
    /* With no state directory, as in a build with no HOME, the store's entries are only missing. */
    AUTO_FREE char *directory = state_find(state, err) ?: mem_strdup("/nonexistent");
    AUTO_FREE char *program = spawn_locate("postern-broker", err);
    TRY(program && document_set(request, "state", directory, err) &&
        document_set(request, "config", path, err));

    AUTO_FREE char *text = mem_check(json_dumps(request, JSON_COMPACT));
    AUTO_FREE char *given_text = json_dumps(given, JSON_COMPACT);
    if (!given_text)
        return FAIL(err, "the path of a file that the policy names is not UTF-8; rename it");
    AUTO_FD int input = file_in_memory(span_of(given_text), err);
    AUTO_FD int output = file_in_memory(SPAN(""), err);
    TRY(input >= 0 && output >= 0);
    if (lseek(input, 0, SEEK_SET) < 0)
        return FAIL_ERRNO(err, "cannot hand the policy to %s", program);
    pid_t pid = spawn_process(
        &(struct spawn_options){
            .path = program,
            .argv = (char *[]){program, text, NULL},
            .environment = environ,
            .fds =
                {[STDERR_FILENO] = STDERR_FILENO, [CHANNEL_FD] = input, [CHANNEL_FD + 1] = output},
            .death_signal = SIGKILL},
        err);
    TRY(pid > 0);
    int ending = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0));
    if (ending != 0 || lseek(output, 0, SEEK_SET) < 0)
        return FAIL(err, "%s has failed", program);
    return file_read_fd(output, FINDINGS_SIZE_MAX, out, err);
}

static void check_secrets(const char *path, const char *state, const struct load_terms *terms,
                          struct findings *errors, struct findings *warnings)
{
    AUTO_BUF struct buf found = {0};
    struct error err;
    if (!ask_broker(path, state, terms, &found, &err))
        error_format(APPEND(errors->items, errors->count), "cannot check the secrets: %s",
                     err.text);
    for (struct span rest = buf_span(&found); rest.len;) {
        struct findings *list = span_take(&rest, 1).ptr[0] == 'W' ? warnings : errors;
        struct span text = span_take_until(&rest, '\0');
        error_format(APPEND(list->items, list->count), "%.*s", SPAN_ARGS(text));
    }
}

/* These are only warnings, because the gateway may run as another user or on another machine. */
static void probe_sources(const struct policy *policy, struct findings *warnings)
{
    struct error err;
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        for (size_t j = 0; !credential->is_absent && j < CREDENTIAL_INPUTS_MAX; j++) {
            const struct source *source = credential_source(credential, j);
            if (source && source->kind == SOURCE_COMMAND && !probe_command(policy, source, &err))
                error_format(APPEND(warnings->items, warnings->count), "credential \"%s\": %s",
                             credential->name, err.text);
        }
    }
    for (size_t i = 0; i < policy->notices.count; i++)
        error_format(APPEND(warnings->items, warnings->count), "%s", policy->notices.items[i]);
    for (size_t i = 0; i < policy->network.trust_count; i++) {
        if (!probe_file(policy->network.trust[i], &err))
            error_format(APPEND(warnings->items, warnings->count), "network.trust: %s", err.text);
    }
}

static void add_json_list(struct buf *out, const char *key, struct findings findings)
{
    buf_printf(out, ",\"%s\":[", key);
    for (size_t i = 0; i < findings.count; i++) {
        buf_add_text(out, i ? "," : "");
        text_add_json(out, span_of(findings.items[i].text));
    }
    buf_add_byte(out, ']');
}

static void print_json(const char *path, struct findings errors, struct findings warnings)
{
    AUTO_BUF struct buf out = {0};
    buf_printf(&out, "{\"ok\":%s,\"file\":", errors.count ? "false" : "true");
    text_add_json(&out, span_of(path));
    add_json_list(&out, "errors", errors);
    add_json_list(&out, "warnings", warnings);
    printf("%s}\n", buf_text(&out));
}

/* With no program name in front, so that editors can follow FILE:LINE:COLUMN. */
static void print_lines(const char *label, struct findings findings)
{
    for (size_t i = 0; i < findings.count; i++) {
        AUTO_BUF struct buf line = {0};
        text_add_escaped(&line, span_of(findings.items[i].text));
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
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {.path = path};
    AUTO_JSON json_t *registries = mem_check(json_object());
    AUTO_JSON json_t *files = mem_check(json_object());
    struct load_terms terms = {registries, .may_ask = true, .files = files};
    AUTO_POLICY struct policy *policy = load_file(&diagnostics, &terms, &first);
    struct findings errors = {0};
    struct findings warnings = {0};
    for (size_t i = 0; i < diagnostics.kept_count; i++)
        *APPEND(errors.items, errors.count) = diagnostics.kept[i];
    if (policy && policy->credential_count)
        check_secrets(path, arguments_value(arguments, "state"), &terms, &errors, &warnings);
    if (policy)
        probe_sources(policy, &warnings);
    else if (errors.count == 0)
        *APPEND(errors.items, errors.count) = first;

    if (arguments_has(arguments, "json")) {
        print_json(path, errors, warnings);
    } else {
        print_lines("", errors);
        print_lines("warning: ", warnings);
        if (!errors.count)
            print_summary(path, policy);
    }
    if (diagnostics.total > diagnostics.kept_count)
        error_format(err, "only the first %zu mistakes are shown", diagnostics.kept_count);
    mem_free(warnings.items);
    mem_free(errors.items);
    return errors.count ? STATUS_USAGE : STATUS_GOOD;
}

const struct command command_check = {
    .name = "check",
    .operands = "[FILE]",
    .most = 1,
    .summary = "Find the mistakes in the policy file",
    .details =
        "Exits with 2 if there are any, or a secret is mistyped. A missing one is a warning.",
    .takes_json = true,
    .run = run,
};
