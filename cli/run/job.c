#include "cli/run/job.h"

#include <stdlib.h>

#include "common/buf.h"
#include "policy/inputs.h"

/* A shell adds three of its own, and the whole is to stay under 30. */
#define VARIABLES_WANTED 26
#define GIT_SETTINGS ".config/git/config"

/* The caller's own that say nothing private. The later ones pass only while there is room. */
static const char *const needed[] = {"TERM",       "LANG",      "RUSTUP_HOME", "PYENV_ROOT",
                                     "RBENV_ROOT", "JAVA_HOME", "GOROOT"};
static const char *const git_identity[] = {"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL",
                                           "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"};
static const char *const welcome[] = {"LC_ALL",   "TZ",           "COLORTERM",   "NO_COLOR",
                                      "LC_CTYPE", "CI",           "VIRTUAL_ENV", "SHELL",
                                      "EDITOR",   "PYENV_VERSION"};

/* The first value for a name stands. */
static void set(struct words *environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < environment->count; i++) {
        if (strncmp(environment->of[i], name, length) == 0 && environment->of[i][length] == '=')
            return;
    }
    if (value)
        words_take(environment, mem_format("%s=%s", name, value));
}

static void pass(struct words *environment, const struct settings *settings, const char *name)
{
    if (!policy_reader_of(settings->policy, settings->policy->run_agent, span_of(name)) &&
        !inputs_keep_variable(settings->policy, span_of(name)))
        set(environment, name, getenv(name));
}

static void fill_environment(struct words *environment, const struct settings *settings,
                             const struct plan *plan, const struct view *view, json_t *session)
{
    const char *name;
    const json_t *value;

    json_object_foreach (session, name, value)
        set(environment, name, json_string_value(value));
    for (size_t i = 0; i < settings->sandbox->env.count; i++)
        pass(environment, settings, settings->sandbox->env.of[i]);
    set(environment, "PATH", view->path);
    set(environment, "HOME", plan->home);
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        pass(environment, settings, needed[i]);
    for (size_t i = 0; i < COUNT_OF(git_identity); i++)
        pass(environment, settings, git_identity[i]);
    if (environment->count < VARIABLES_WANTED)
        set(environment, "USER", view->user);
    for (size_t i = 0; i < COUNT_OF(welcome) && environment->count < VARIABLES_WANTED; i++)
        pass(environment, settings, welcome[i]);
}

/* With --write, or in the workspace, a path under the home folder may be the caller's own. */
static bool is_the_callers(const struct plan *plan, const char *under_home)
{
    AUTO_FREE char *path = path_join(plan->home, under_home);
    return plan_shows(plan, path);
}

bool job_fill(struct job *job, const struct settings *settings, const struct plan *plan,
              const struct view *view, const json_t *ready, struct error *err)
{
    AUTO_BUF struct buf git = {0};
    json_t *files = json_object_get(ready, "files");
    const char *path;
    const json_t *contents;

    fill_environment(&job->environment, settings, plan, view, json_object_get(ready, "env"));
    buf_add(&git, span_of(view->git_settings));
    json_object_foreach (files, path, contents) {
        if (is_the_callers(plan, path))
            return FAIL(err,
                        "the policy puts a file at ~/%s, but the sandbox shows your own folder "
                        "there; show a narrower one",
                        path);
        if (strcmp(path, GIT_SETTINGS) == 0)
            buf_add(&git, span_of(json_string_value(contents)));
        else if (json_is_string(contents))
            WORDS_ADD(&job->files, path, json_string_value(contents));
    }
    const char *place = is_the_callers(plan, GIT_SETTINGS) ? ".gitconfig" : GIT_SETTINGS;
    if (buf_len(&git) && !is_the_callers(plan, place))
        WORDS_ADD(&job->files, place, buf_text(&git));
    return true;
}
