#include "policy/host/source_paths.h"

#include <stdlib.h>

#include "common/writable.h"
#include "policy/file/locate.h"
#include "policy/file/read_services.h"
#include "policy/host/named_paths.h"
#include "policy/host/program.h"

/* Anyone can write these, or something in them, and no program comes from there. */
static bool is_harmless(const char *path)
{
    static const char *const harmless[] = {"/",           "/dev/null",    "/dev/zero",
                                           "/dev/random", "/dev/urandom", "/dev/stdin",
                                           "/dev/stdout", "/dev/stderr",  "/dev/tty"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        if (strcmp(path, harmless[i]) == 0)
            return true;
    }
    return false;
}

/* Every source that the policy names, and then NULL. A source that is not set has no `where`. */
static const struct source **list_sources(const struct policy *policy)
{
    const struct source **sources = NULL;
    size_t count = 0;
    *APPEND(sources, count) = &policy->vault.proof;
    *APPEND(sources, count) = &policy->vault.role_source;
    *APPEND(sources, count) = &policy->store.source;
    *APPEND(sources, count) = &policy->notify;
    for (size_t i = 0; i < policy->credential_count; i++) {
        for (size_t j = 0; j < policy->credentials[i]->listed_count; j++)
            *APPEND(sources, count) = &policy->credentials[i]->listed[j];
    }
    *APPEND(sources, count) = NULL;
    return sources;
}

/* By any name of the file, but not by a link that an agent can have made. */
static bool is_shown(const struct policy *policy, const char *path)
{
    REQUIRE(policy->run_agent && policy->run_agent->sandbox.show.count);
    const struct strlist *show = &policy->run_agent->sandbox.show;
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_FREE char *real = realpath(path, NULL);

    program_list_writable(&roots, &policy->writable);
    for (size_t i = 0; real && i < show->count; i++) {
        AUTO_FREE char *named = locate_path(NULL, span_of(show->items[i]), &(struct error){0});
        AUTO_FREE char *shown = named ? writable_resolve(&roots, named) : NULL;
        if (string_equal(shown, real))
            return true;
    }
    return false;
}

void sources_list_paths(const struct policy *policy, struct strlist *secrets,
                        struct strlist *programs)
{
    struct error ignored;
    AUTO_FREE const struct source **sources = list_sources(policy);
    AUTO_FREE char *default_key = locate_path(NULL, SPAN(STORE_DEFAULT_KEY), &ignored);

    if (default_key)
        strlist_take(secrets, TAKE(default_key));
    if (policy->console.key)
        strlist_add_once(secrets, span_of(policy->console.key));
    /* `show` can open the login of a service that the policy does not use. */
    AUTO_STRLIST struct strlist logins = {0};
    services_list_login_files(&logins);
    for (size_t i = 0; i < logins.count; i++) {
        if (!is_shown(policy, logins.items[i]))
            STRLIST_ADD(secrets, logins.items[i]);
    }
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct strlist *files = &policy->credentials[i]->login_files;
        for (size_t j = 0; j < files->count; j++)
            strlist_add_once(secrets, span_of(files->items[j]));
    }
    for (const struct source **source = sources; *source; source++) {
        enum source_kind kind = (*source)->kind;
        AUTO_FREE char *program =
            kind == SOURCE_COMMAND ? source_find_command(policy, *source, &ignored) : NULL;
        if (program)
            strlist_add_once(programs, span_of(program));
        if (source_is_file(*source))
            strlist_add_once(secrets, span_of((*source)->where));
    }
}

void sources_list_arguments(const struct policy *policy, struct strlist *paths)
{
    AUTO_FREE const struct source **sources = list_sources(policy);
    AUTO_STRLIST struct strlist all = {0};
    for (const struct source **source = sources; *source; source++) {
        for (size_t i = 0; i < (*source)->arguments.count; i++)
            named_paths_list(&all, (*source)->arguments.items[i]);
    }
    for (size_t i = 0; i < all.count; i++) {
        if (!is_harmless(all.items[i]))
            strlist_add_once(paths, span_of(all.items[i]));
    }
}

/* P1: an agent that could change the command would get to run on the host, beside the secrets. */
char *source_find_command(const struct policy *policy, const struct source *source,
                          struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    program_list_writable(&roots, &policy->writable);
    for (size_t i = 0; i < source->arguments.count; i++) {
        if (named_paths_lead_into(&roots, source->arguments.items[i])) {
            error_format(err,
                         "argument %zu of %s names a file that an agent can write, or could in an "
                         "earlier run; move it out of the workspace",
                         i + 1, source->where);
            return NULL;
        }
    }
    return program_find(source->where, &policy->writable, err);
}

pid_t source_start_command(const struct policy *policy, const struct source *source, int output,
                           struct error *err)
{
    AUTO_STRLIST struct strlist command = {0};
    char *program = source_find_command(policy, source, err);
    if (!program)
        return -1;
    strlist_take(&command, program);
    strlist_add_all(&command, (const char *const *)source->arguments.items);
    return program_start(&command, &policy->writable, output, err);
}

void sources_list_writable(const struct policy *policy, struct strlist *paths)
{
    strlist_add_all(paths, (const char *const *)policy->writable.items);
    for (size_t i = 0; !policy->run_agent && i < policy->agent_count; i++)
        strlist_add_all(paths, (const char *const *)policy->agents[i]->sandbox.write.items);
}
