/* postern verify: a real run whose command is the probes (sandbox/verify/probes.h). */
#include <fcntl.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "cli/run/planning.h"
#include "cli/run/record.h"
#include "cli/run/run.h"
#include "cli/verify/listeners.h"
#include "cli/verify/report.h"
#include "cli/verify/searcher.h"
#include "common/file.h"
#include "common/spawn.h"
#include "policy/policy_sources.h"
#include "sandbox/control/stage.h"

/* On a developer's machine these are many gigabytes of other people's programs. */
static const char *const system_directories[] = {"/usr", "/opt", "/nix", "/lib", "/lib64"};

struct verify {
    int readings[2]; /* a pipe from the probes to the searcher */
    int checks;      /* a file in memory, for the probes to fill */
    struct listeners listeners;
    struct search searcher;
    json_t *report; /* once it is recorded */
};

static bool adjust(void *context, struct plan *plan, struct error *err)
{
    struct verify *verify = context;
    verify->checks = file_in_memory(SPAN(""), err);
    TRY(verify->checks >= 0);
    if (pipe2(verify->readings, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe");
    plan->has_terminal = false;
    plan->streams[STDIN_FILENO] = plan->streams[STDERR_FILENO] = verify->checks;
    plan->streams[STDOUT_FILENO] = verify->readings[1];
    return true;
}

static bool add_paths(json_t *orders, const char *key, char *const *paths, size_t count,
                      struct error *err)
{
    json_t *list = mem_check(json_array());
    json_object_set_new(orders, key, list);
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(list, json_string(paths[i])) < 0)
            return FAIL(err, "the path %s is not UTF-8; rename it", paths[i]);
    }
    return true;
}

static bool order_search(json_t *orders, const struct run_scene *scene, struct error *err)
{
    const struct sandbox_settings *given = scene->settings->sandbox;
    const struct plan *plan = scene->plan;
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_STRLIST struct strlist skipped = {0};
    AUTO_STRLIST struct strlist sources = {0};
    AUTO_STRLIST struct strlist programs = {0};

    for (size_t i = 0; i < COUNT_OF(system_directories) && !plan->has_own_users; i++)
        STRLIST_ADD(&skipped, system_directories[i]);
    STRLIST_ADD(&roots, "/", plan->directory, plan->home);
    /* What the user has shown is searched even under a directory that is skipped or closed. */
    planning_add_paths(&roots, &given->read);
    planning_add_paths(&roots, &given->write);
    planning_add_paths(&roots, &given->show);
    inputs_list_paths(scene->settings->policy, &sources, &programs);

    return add_paths(orders, "roots", roots.items, roots.count, err) &&
           add_paths(orders, "skipped", skipped.items, skipped.count, err) &&
           add_paths(orders, "sources", sources.items, sources.count, err) &&
           document_set(orders, "workspace", plan->directory, err) &&
           document_set(orders, "state", scene->instance->state, err);
}

static bool begin(void *context, const struct run_scene *scene, struct job *job, struct error *err)
{
    struct verify *verify = context;
    bool is_container = scene->plan->has_own_users;
    bool is_scoped = plan_controls(scene->plan) & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE);
    AUTO_FREE char *self = is_container ? spawn_own_path(err) : mem_strdup(PLAN_PROGRAM);
    AUTO_JSON json_t *orders = mem_check(
        json_pack("{sbso}", "container", is_container, "launcher", json_sprintf("%d", getpid())));
    AUTO_FD int readings = file_take(&verify->readings[0]);

    file_close(&verify->readings[1]);
    TRY(self && order_search(orders, scene, err) &&
        listeners_open(&verify->listeners, !is_container || is_scoped, orders, err));
    STRLIST_ADD(&job->command, self, STAGE_VERIFY);
    strlist_take(&job->command, mem_check(json_dumps(orders, JSON_COMPACT)));
    return searcher_start(&verify->searcher, scene->settings, readings, job, err);
}

static bool end(void *context, const struct run_scene *scene, int status, struct error *err)
{
    struct verify *verify = context;
    bool has_ended_well = status == 0 && lseek(verify->checks, 0, SEEK_SET) == 0;
    AUTO_JSON json_t *checks = has_ended_well ? json_loadfd(verify->checks, 0, NULL) : NULL;

    if (json_is_array(checks)) {
        searcher_judge(&verify->searcher, checks);
        listeners_judge(&verify->listeners, checks);
    }
    AUTO_JSON json_t *report = report_new(scene->settings->backend->name, checks);
    TRY(record_verify(scene->instance, report, err));
    verify->report = TAKE(report);
    return json_is_array(checks) ||
           FAIL(err, "the probes ended with status %d, and with no result", status);
}

static void verify_free(struct verify *verify)
{
    search_stop(&verify->searcher);
    listeners_close(&verify->listeners);
    file_close(&verify->readings[0]);
    file_close(&verify->readings[1]);
    file_close(&verify->checks);
    json_decref(verify->report);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    (void)err;
    AUTO(verify_free) struct verify verify = {{-1, -1}, -1, .searcher.outcome = -1};
    /* A status other than 0 after a report means that the log may lack its seal. */
    int status = run_host(arguments, &(struct run_guest){adjust, begin, end, &verify});

    if (verify.report && arguments_has(arguments, "json"))
        document_print(verify.report);
    else if (verify.report)
        report_print_table(verify.report);
    return status == 0 && report_has_passed(verify.report) ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_verify = {
    .name = "verify",
    .summary = "Probe a real sandbox as the agent, and say whether each layer holds",
    .details = "Give it the flags that `postern run` will have. The layers are image, process,\n"
               "secret and network. The exit status is 1 if any fails.",
    .flags = run_flags,
    .takes_json = true,
    .run = run,
};
