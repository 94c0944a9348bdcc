#include "cli/run/job.h"

#include <stdlib.h>

#include "policy/policy_sources.h"

/* The caller's variables that pass into every sandbox. None says anything private. */
static const char *const allowed_variables[] = {
    "TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "CI", "SHELL", "EDITOR",
    /* Toolchains */
    "RUSTUP_HOME", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV", "RBENV_ROOT", "JAVA_HOME",
    "GOROOT",
    /* Git's identity */
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"};

/* The first value for a name wins. NULL sets nothing. */
static void set(struct strlist *environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < environment->count; i++) {
        if (strncmp(environment->items[i], name, length) == 0 &&
            environment->items[i][length] == '=')
            return;
    }
    if (value)
        strlist_take(environment, mem_format("%s=%s", name, value));
}

/* P1: a variable that a secret is read from never passes, not even with --env. */
static void pass(struct strlist *environment, const struct run_settings *settings, const char *name)
{
    if (!policy_credential_reading(settings->policy, settings->policy->run_agent, span_of(name)) &&
        !policy_backend_reads_variable(settings->policy, span_of(name)))
        set(environment, name, getenv(name));
}

static void fill_environment(struct strlist *environment, const struct run_settings *settings,
                             const struct plan *plan, const struct view *view, json_t *session)
{
    const char *name;
    const json_t *value;

    json_object_foreach (session, name, value)
        set(environment, name, json_string_value(value));
    for (size_t i = 0; i < settings->sandbox->env.count; i++)
        pass(environment, settings, settings->sandbox->env.items[i]);
    set(environment, "PATH", view->path);
    set(environment, "HOME", plan->home);
    /* P8: a live directory in an overlay is another file system, where git would stop looking. */
    if (plan_controls(plan) & CONTROL_BIT(CONTROL_COPY))
        set(environment, "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    set(environment, "USER", view->user);
    for (size_t i = 0; i < COUNT_OF(allowed_variables); i++)
        pass(environment, settings, allowed_variables[i]);
}

/* With --write, or in the workspace, a path under the home directory may be the caller's own. */
static bool is_host_file(const struct plan *plan, const char *under_home)
{
    AUTO_FREE char *path = path_join(plan->home, under_home);
    return plan_shows(plan, path);
}

/* The policy's git settings follow the user's in the same file, and so override them. */
static void add_file(struct strlist *files, const char *path, const char *text)
{
    for (size_t i = 0; i < files->count; i += 2) {
        if (strcmp(files->items[i], path) == 0) {
            AUTO_FREE char *before = files->items[i + 1];
            files->items[i + 1] = mem_format("%s\n%s", before, text);
            return;
        }
    }
    STRLIST_ADD(files, path, text);
}

bool job_fill(struct job *job, const struct run_settings *settings, const struct plan *plan,
              const struct view *view, const json_t *ready, struct error *err)
{
    json_t *files = json_object_get(ready, "files");
    const char *path;
    const json_t *contents;

    fill_environment(&job->environment, settings, plan, view, json_object_get(ready, "env"));
    strlist_add_all(&job->files, (const char *const *)view->git_files.items);
    json_object_foreach (files, path, contents) {
        if (is_host_file(plan, path))
            return FAIL(err,
                        "the policy puts a file at ~/%s, but the sandbox shows your own directory "
                        "there; show a narrower one",
                        path);
        if (json_is_string(contents))
            add_file(&job->files, path, json_string_value(contents));
    }
    return true;
}
