#include "policy/policy_sources.h"

#include "common/program.h"
#include "policy/arguments.h"
#include "policy/file/locate.h"

bool credential_needs_store(const struct policy *policy, const struct credential *credential)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct source *source = credential_source(credential, i);
        if (source && (source->kind == SOURCE_STORE ||
                       (source->kind == SOURCE_VAULT && vault_settings_need_store(&policy->vault))))
            return true;
    }
    return false;
}

#define OWN_SOURCES 3

/* Those that belong to no credential. Any of them may be empty. */
static const struct source *own_source(const struct policy *policy, size_t index)
{
    const struct source *all[OWN_SOURCES] = {&policy->vault.proof, &policy->vault.role_source,
                                             &policy->store.source};
    return all[index];
}

bool policy_backend_reads_variable(const struct policy *policy, struct span variable)
{
    for (size_t i = 0; i < OWN_SOURCES; i++) {
        const struct source *source = own_source(policy, i);
        if (source->where && source->kind == SOURCE_ENV &&
            span_equal(span_of(source->where), variable))
            return true;
    }
    return false;
}

static void list_path(const struct policy *policy, const struct source *source,
                      struct strlist *secrets, struct strlist *programs)
{
    struct error ignored;
    AUTO_FREE char *program =
        source->kind == SOURCE_COMMAND ? inputs_find_command(policy, source, &ignored) : NULL;
    if (program)
        strlist_add_once(programs, span_of(program));
    if (source->kind == SOURCE_FILE || source->kind == SOURCE_DOTENV)
        strlist_add_once(secrets, span_of(source->where));
}

void inputs_list_paths(const struct policy *policy, struct strlist *secrets,
                       struct strlist *programs)
{
    struct error ignored;
    AUTO_FREE char *usual_key = locate_path(NULL, SPAN(STORE_DEFAULT_KEY), &ignored);

    if (usual_key)
        strlist_take(secrets, TAKE(usual_key));
    if (policy->console.key)
        strlist_add_once(secrets, span_of(policy->console.key));
    for (size_t i = 0; i < OWN_SOURCES; i++)
        list_path(policy, own_source(policy, i), secrets, programs);
    for (size_t i = 0; i < policy->credential_count; i++) {
        for (size_t j = 0; j < policy->credentials[i]->listed_count; j++)
            list_path(policy, &policy->credentials[i]->listed[j], secrets, programs);
    }
}

void inputs_list_arguments(const struct policy *policy, struct strlist *paths)
{
    for (size_t i = 0; i < OWN_SOURCES; i++)
        arguments_list_paths(own_source(policy, i), paths);
    for (size_t i = 0; i < policy->credential_count; i++) {
        for (size_t j = 0; j < policy->credentials[i]->listed_count; j++)
            arguments_list_paths(&policy->credentials[i]->listed[j], paths);
    }
}

char *inputs_find_command(const struct policy *policy, const struct source *source,
                          struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    program_list_writable(&roots, &policy->writable);
    for (size_t i = 0; i < source->arguments.count; i++) {
        if (arguments_mention(&roots, source->arguments.items[i])) {
            error_format(err,
                         "argument %zu of %s names a file that an agent can write, or could in an "
                         "earlier run; move it out of the workspace",
                         i + 1, source->where);
            return NULL;
        }
    }
    return program_find(source->where, &policy->writable, err);
}

pid_t inputs_start_command(const struct policy *policy, const struct source *source, int output,
                           struct error *err)
{
    AUTO_STRLIST struct strlist command = {0};
    char *program = inputs_find_command(policy, source, err);
    if (!program)
        return -1;
    strlist_take(&command, program);
    for (size_t i = 0; i < source->arguments.count; i++)
        strlist_take(&command, mem_strdup(source->arguments.items[i]));
    return program_start(&command, &policy->writable, output, err);
}
