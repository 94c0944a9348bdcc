#include "cli/run/planning.h"

#include <stdlib.h>

#include "cli/run/capture.h"
#include "policy/inputs.h"
#include "policy/locate.h"
#include "policy/writable.h"
#include "sandbox/knob.h"
#include "sandbox/terminal.h"
#include "sandbox/workspace/overlay.h"
#include "sandbox/workspace/rest.h"

#define STATE_HOMES "homes"
#define STATE_KEPT "kept"

static const enum view_access workspace_access[] = {
    [WORKSPACE_WRITE] = VIEW_WRITE,
    [WORKSPACE_READ] = VIEW_READ,
    [WORKSPACE_NONE] = VIEW_NONE,
    [WORKSPACE_COPY] = VIEW_COPY,
};

void planning_add_paths(struct words *paths, const struct texts *given)
{
    AUTO_FREE char *here = realpath(".", NULL);
    for (size_t i = 0; i < given->count; i++)
        words_take(paths, path_join(here ? here : "/", given->of[i]));
}

/* Postern's own files: those of this run, and those that a run with no flags would use. */
static void add_own_files(struct view_wishes *wishes, const struct settings *settings)
{
    const struct policy *policy = settings->policy;
    struct error ignored;
    AUTO_FREE char *usual_state = state_find(NULL, &ignored);
    AUTO_FREE char *usual_config = locate_path(NULL, SPAN("~/.config/postern"), &ignored);

    WORDS_ADD(&wishes->hide, usual_state);
    AUTO_TEXTS struct texts secrets = {0};
    AUTO_TEXTS struct texts programs = {0};
    AUTO_TEXTS struct texts arguments = {0};
    inputs_list_paths(policy, &secrets, &programs);
    inputs_list_arguments(policy, &arguments);
    planning_add_paths(&wishes->arguments, &arguments);
    planning_add_paths(&wishes->hide, &secrets);
    planning_add_paths(&wishes->sources, &secrets);
    planning_add_paths(&wishes->protect, &programs);
    WORDS_ADD(&wishes->protect, usual_config);
    WORDS_ADD(&wishes->protect, settings->config);
    planning_add_paths(&wishes->protect, &policy->service_folders);
    for (size_t i = 0; i < policy->network.trust_count; i++)
        WORDS_ADD(&wishes->protect, policy->network.trust[i]);
}

static bool record_roots(const struct view *view, struct error *err)
{
    for (size_t i = 0; i < view->roots.count; i++)
        TRY(writable_record(view->roots.of[i], err));
    return true;
}

bool planning_fill(const struct settings *settings, const struct instance *instance,
                   struct plan *plan, struct view *view, struct copy **copy, struct error *err)
{
    const struct agent *agent = settings->policy->run_agent;
    const struct sandbox_settings *given = settings->sandbox;
    AUTO_FREE char *session = state_instance_path(instance->state, instance->id, SETTINGS_SESSION);
    AUTO_FREE char *home = mem_format("%s/" STATE_HOMES "/%s.home", instance->state, agent->name);
    AUTO(view_wishes_free)
    struct view_wishes wishes = {
        .workspace = workspace_access[given->workspace],
        .policy = settings->config,
        .state = instance->state,
        .session = session,
        .home = given->has_persistent_home ? home : NULL,
        .command = settings->command,
    };

    planning_add_paths(&wishes.read, &given->read);
    planning_add_paths(&wishes.write, &given->write);
    planning_add_paths(&wishes.protect, &given->protect);
    planning_add_paths(&wishes.hide, &given->hide);
    planning_add_paths(&wishes.show, &given->show);
    add_own_files(&wishes, settings);

    view->hidden.policy = settings->policy;
    planning_add_paths(&view->hidden.show, &given->show);
    planning_add_paths(&view->hidden.blank, &given->hide);
    words_add_all(&view->hidden.sources, (const char *const *)wishes.sources.of);

    plan->memory = given->memory;
    plan->pids = given->pids;
    plan->has_terminal = terminal_is_present();
    plan->kept = mem_format("%s/" STATE_KEPT "/%s", instance->state, instance->id);
    plan->blank = state_instance_path(instance->state, instance->id, "blank");
    return knob_make_blank(plan->blank, err) &&
           (!wishes.home || file_make_folder(home, STATE_FOLDER_MODE, err)) &&
           settings->backend->view(view, plan, &wishes, err) && record_roots(view, err) &&
           (wishes.workspace != VIEW_COPY ||
            overlay_begin(copy, settings->copy, plan, view, &wishes, err)) &&
           (wishes.workspace != VIEW_WRITE || rest_begin(copy, plan, view, &wishes, err)) &&
           capture_plan(plan, &agent->rules, err);
}
