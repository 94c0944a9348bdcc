#include "cli/run/planning.h"

#include <stdlib.h>

#include "cli/run/capture.h"
#include "common/writable.h"
#include "policy/file/locate.h"
#include "policy/policy_sources.h"
#include "sandbox/terminal.h"
#include "sandbox/util/sysfile.h"
#include "sandbox/workspace/outer_tree.h"
#include "sandbox/workspace/overlay_setup.h"

#define STATE_HOMES "homes"
#define STATE_KEPT "kept"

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
    inputs_list_paths(policy, &secrets, &programs);
    inputs_list_arguments(policy, &arguments);
    planning_add_paths(&spec->arguments, &arguments);
    planning_add_paths(&spec->hide, &secrets);
    planning_add_paths(&spec->sources, &secrets);
    planning_add_paths(&spec->protect, &programs);
    STRLIST_ADD(&spec->protect, default_config);
    STRLIST_ADD(&spec->protect, settings->config);
    planning_add_paths(&spec->protect, &policy->service_directories);
    for (size_t i = 0; i < policy->network.trust_count; i++)
        STRLIST_ADD(&spec->protect, policy->network.trust[i]);
}

static bool record_roots(const struct view *view, struct error *err)
{
    for (size_t i = 0; i < view->roots.count; i++)
        TRY(writable_record(view->roots.items[i], err));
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
        .home = given->has_persistent_home ? home : NULL,
        .command = settings->command,
    };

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
