#include "cli/run/planning.h"

#include <stdlib.h>

#include "cli/run/capture.h"
#include "cli/run/import_search.h"
#include "common/json.h"
#include "common/writable.h"
#include "policy/file/locate.h"
#include "policy/host/source_paths.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/home/home_files.h"
#include "sandbox/terminal.h"
#include "sandbox/workspace/outer_tree.h"
#include "sandbox/workspace/overlay_setup.h"

#define STATE_HOMES "homes"
#define STATE_KEPT "kept"
#define PLACEHOLDER_END ((size_t)20)

static const enum view_access workspace_access[] = {
    [WORKSPACE_WRITE] = VIEW_WRITE,
    [WORKSPACE_READ] = VIEW_READ,
    [WORKSPACE_NONE] = VIEW_NONE,
    [WORKSPACE_COPY] = VIEW_COPY,
};

void planning_add_paths(struct strlist *paths, const struct strlist *given)
{
    AUTO_FREE char *here = realpath(".", NULL);
    for (size_t i = 0; i < given->count; i++)
        strlist_take(paths, path_join(here ? here : "/", given->items[i]));
}

/* P1: hides the secrets' sources and protects the files that configure Postern, both this run's and
 * the defaults that a later run would use. */
static void add_own_files(struct view_spec *spec, const struct run_settings *settings)
{
    const struct policy *policy = settings->policy;
    struct error ignored;
    AUTO_FREE char *default_state = state_find(NULL, &ignored);
    AUTO_FREE char *default_config = locate_path(NULL, SPAN("~/.config/postern"), &ignored);

    STRLIST_ADD(&spec->hide, default_state);
    AUTO_STRLIST struct strlist secrets = {0};
    AUTO_STRLIST struct strlist programs = {0};
    AUTO_STRLIST struct strlist arguments = {0};
    sources_list_paths(policy, &secrets, &programs);
    sources_list_arguments(policy, &arguments);
    planning_add_paths(&spec->arguments, &arguments);
    planning_add_paths(&spec->hide, &secrets);
    planning_add_paths(&spec->sources, &secrets);
    planning_add_paths(&spec->protect, &programs);
    STRLIST_ADD(&spec->protect, default_config);
    STRLIST_ADD(&spec->protect, settings->config);
    planning_add_paths(&spec->protect, &policy->service_directories);
    for (size_t i = 0; i < policy->network.trust.count; i++)
        STRLIST_ADD(&spec->protect, policy->network.trust.items[i]);
}

static bool record_roots(const struct view *view, struct error *err)
{
    for (size_t i = 0; i < view->roots.count; i++)
        TRY(writable_record(view->roots.items[i], err));
    return true;
}

static void view_spec_free(struct view_spec *spec)
{
    strlist_free(&spec->read);
    strlist_free(&spec->write);
    strlist_free(&spec->protect);
    strlist_free(&spec->hide);
    strlist_free(&spec->sources);
    strlist_free(&spec->arguments);
    strlist_free(&spec->show);
}

/* A policy's `keep` is another matter: `--home private` is there to set that aside for a run. */
static bool check_keep_flag(const struct run_settings *settings, struct error *err)
{
    const json_t *flag;
    size_t i;
    json_array_foreach (settings->sandbox_flags, i, flag) {
        if (settings->sandbox->home == HOME_PRIVATE && strcmp(json_text(flag, "key"), "keep") == 0)
            return FAIL(err, "--keep has no effect with a private home, which keeps nothing; "
                             "remove one of them");
    }
    return true;
}

bool planning_fill(const struct run_settings *settings, const struct instance *instance,
                   struct plan *plan, struct view *view, struct copy **copy, struct error *err)
{
    const struct agent *agent = settings->policy->run_agent;
    const struct sandbox_settings *given = settings->sandbox;
    AUTO_FREE char *session =
        state_instance_path(instance->state, instance->id, RUN_SESSION_DIRECTORY);
    AUTO_FREE char *home = mem_format("%s/" STATE_HOMES "/%s.home", instance->state, agent->name);
    AUTO(view_spec_free)
    struct view_spec spec = {
        .workspace = workspace_access[given->workspace],
        .policy = settings->config,
        .state = instance->state,
        .session = session,
        .home = given->home == HOME_PERSISTENT ? home : NULL,
        .rules = settings->policy,
        .command = settings->command,
    };

    TRY(check_keep_flag(settings, err));
    planning_add_paths(&spec.read, &given->read);
    planning_add_paths(&spec.write, &given->write);
    planning_add_paths(&spec.protect, &given->protect);
    planning_add_paths(&spec.hide, &given->hide);
    planning_add_paths(&spec.show, &given->show);
    add_own_files(&spec, settings);

    view->hidden.policy = settings->policy;
    planning_add_paths(&view->hidden.show, &given->show);
    planning_add_paths(&view->hidden.blank, &given->hide);
    strlist_add_all(&view->hidden.sources, (const char *const *)spec.sources.items);

    plan->memory = given->memory;
    plan->pids = given->pids;
    plan->has_terminal = terminal_is_present();
    plan->kept = mem_format("%s/" STATE_KEPT "/%s", instance->state, instance->id);
    plan->blank = state_instance_path(instance->state, instance->id, "blank");
    const struct overlay_inputs inputs = {&spec, &view->hidden, &view->repository,
                                          &view->repositories, &view->shared};
    return sysfile_make_blank(plan->blank, err) &&
           (!spec.home || file_make_directory(home, STATE_DIRECTORY_MODE, err)) &&
           settings->backend->view(view, plan, &spec, err) && record_roots(view, err) &&
           (spec.workspace != VIEW_COPY ||
            overlay_begin(copy, settings->copy, plan, &inputs, err)) &&
           (spec.workspace != VIEW_WRITE || outer_tree_begin(copy, plan, &inputs, err)) &&
           capture_plan(plan, &agent->rules, err);
}

/* The caller's variables that pass into every sandbox. None says anything private. */
static const char *const allowed_variables[] = {
    /* The terminal */
    "TERM", "TERMINFO", "TERMINFO_DIRS", "COLORTERM", "COLORFGBG", "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION", "TERMINAL_EMULATOR", "VTE_VERSION", "KONSOLE_VERSION", "LC_TERMINAL",
    "LC_TERMINAL_VERSION", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS",
    "GREP_COLORS", "GCC_COLORS",
    /* The locale, by name: people pass other things as LC_*, because ssh lets those through. */
    "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION",
    "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER",
    "LC_TELEPHONE", "LC_TIME", "LOCALE_ARCHIVE", "TZ", "TZDIR",
    /* The user's tools */
    "SHELL", "EDITOR", "VISUAL", "PAGER", "MANPAGER", "GIT_EDITOR", "GIT_PAGER", "LESS",
    "LESSCHARSET", "CI",
    /* Toolchains */
    "RUSTUP_HOME", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV", "RBENV_ROOT", "JAVA_HOME",
    "GOROOT",
    /* Git's identity */
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"};

/* P1: a variable that a secret is read from never passes, not even with --env. */
static void pass_variable(struct strlist *environment, const struct run_settings *settings,
                          const char *name)
{
    if (!policy_credential_reading(settings->policy, settings->policy->run_agent, span_of(name)) &&
        !policy_backend_reads_variable(settings->policy, span_of(name)))
        environment_add(environment, name, getenv(name));
}

static void fill_environment(struct strlist *environment, const struct run_settings *settings,
                             const struct plan *plan, const struct view *view, json_t *session)
{
    const char *name;
    const json_t *value;

    json_object_foreach (session, name, value)
        environment_add(environment, name, json_string_value(value));
    for (size_t i = 0; i < settings->sandbox->env.count; i++)
        pass_variable(environment, settings, settings->sandbox->env.items[i]);
    environment_add(environment, "PATH", view->path);
    environment_add(environment, "HOME", plan->home);
    /* P8: a live directory in an overlay is another file system, where git would stop looking. */
    if (plan_controls(plan) & CONTROL_BIT(CONTROL_COPY))
        environment_add(environment, "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    environment_add(environment, "USER", view->user);
    environment_add(environment, "LOGNAME", view->user);
    for (size_t i = 0; i < COUNT_OF(allowed_variables); i++)
        pass_variable(environment, settings, allowed_variables[i]);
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

/* By their ends, which are random, and which are all that some files hold of them. */
static void list_placeholders(struct strlist *ends, json_t *placeholders)
{
    const char *credential;
    const json_t *value;
    json_object_foreach (placeholders, credential, value) {
        struct span text = span_of(json_string_value(value));
        if (text.len)
            strlist_add_once(ends, span_skip(text, text.len - MIN(text.len, PLACEHOLDER_END)));
    }
}

static bool finish_import(struct home_files *files, const struct run_settings *settings,
                          struct error *err)
{
    AUTO_FREE char *record = files->keep.store
                                 ? path_join(files->keep.store, KEEP_LEFT_OUT)
                                 : mem_format("%s/" STATE_HOMES "/%s." KEEP_LEFT_OUT,
                                              settings->state, settings->policy->run_agent->name);
    TRY(import_search(&files->imported, settings, err));
    import_report(&files->imported, record);
    return true;
}

bool planning_fill_job(struct job *job, const struct run_settings *settings,
                       const struct plan *plan, const struct view *view, const json_t *ready,
                       struct error *err)
{
    json_t *files = json_object_get(ready, "files");
    const char *path;
    const json_t *contents;

    TRY(!view->home_files || finish_import(view->home_files, settings, err));
    fill_environment(&job->environment, settings, plan, view, json_object_get(ready, "env"));
    strlist_add_all(&job->files, (const char *const *)view->git_files.items);
    if (view->home_files)
        list_placeholders(&view->home_files->placeholders, json_object_get(ready, "placeholders"));
    json_object_foreach (files, path, contents) {
        /* A file that a preset keeps is the tool's own, so the user's can take its place. */
        if (plan_shows_in_home(plan, path) && strlist_has(&settings->sandbox->service_keep, path))
            continue;
        if (plan_shows_in_home(plan, path))
            return FAIL(
                err,
                "the policy or a service puts a file at ~/%s, but the sandbox shows your own "
                "directory there; leave out that --read or --write, or name only the files that "
                "the agent needs. A service finds your login and copies your settings without it",
                path);
        if (json_is_string(contents))
            add_file(&job->files, path, json_string_value(contents));
    }
    return true;
}
