#include "cli/run/description.h"

#include <stdlib.h>

#include "common/encode.h"
#include "ipc/message.h"
#include "sandbox/home/home_files.h"

static void add_path(json_t *paths, const char *path, const char *access)
{
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, span_of(path));
    json_array_append_new(paths,
                          json_pack("{s:s, s:s}", "path", buf_text(&text), "access", access));
}

/* Whether the agent could rename a directory above `path`, and put a file of its own there. */
static bool can_be_moved(const struct plan *plan, const char *path)
{
    AUTO_FREE char *directory = path_parent(path);
    REQUIRE(strcmp(directory, "/") != 0);
    return (plan_lets_write(plan, directory) &&
            strcmp(plan_mount_over(plan, directory)->path, directory) != 0) ||
           can_be_moved(plan, directory);
}

static void add_mounts(json_t *paths, const struct plan *plan)
{
    for (const struct mount *mount = plan->mounts; mount < plan->mounts + plan->mount_count;
         mount++) {
        bool is_bind = mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE;
        const char *access = mount->kind == MOUNT_WRITE ? "write" : is_bind ? "read" : "none";
        if (mount->kind == MOUNT_COPY)
            access = "read";
        /* A mount such as a persistent home shows one host directory, and covers another. */
        if (is_bind && strcmp(mount->source, mount->path) != 0) {
            AUTO_FREE char *source = realpath(mount->source, NULL);
            add_path(paths, source ?: mount->source, access);
            access = "none";
        }
        add_path(paths, mount->path, can_be_moved(plan, mount->path) ? "write" : access);
    }
    /* The agent has a copy of each imported file. */
    const struct imported *imported = plan->home_files ? &plan->home_files->imported : NULL;
    for (size_t i = 0; imported && i < imported->sources.count; i++) {
        if (!plan_shows(plan, imported->sources.items[i]))
            add_path(paths, imported->sources.items[i], "read");
    }
}

/* With no mounts, only the paths that were checked at the start are known to be closed. */
static void add_access_checks(json_t *paths, const struct strlist *checks)
{
    add_path(paths, "/", "write");
    for (size_t i = 0; i + 1 < checks->count; i += 2) {
        const char *kind = checks->items[i];
        if (strcmp(kind, "hidden") == 0)
            add_path(paths, checks->items[i + 1], "none");
        else if (strcmp(kind, "fixed") == 0 || strcmp(kind, "argument") == 0)
            add_path(paths, checks->items[i + 1], "read");
    }
}

/* The names of the variables that have the same value in the sandbox as here. */
static json_t *list_passed_variables(const struct strlist *environment)
{
    json_t *names = mem_check(json_array());
    for (size_t i = 0; i < environment->count; i++) {
        struct span value = span_of(environment->items[i]);
        AUTO_FREE char *name = span_dup(span_take_until(&value, '='));
        if (value.len && span_equal(value, span_of(getenv(name))))
            json_array_append_new(names, json_string(name));
    }
    return names;
}

json_t *description_of_access(const struct run_settings *settings, const struct plan *plan,
                              const struct job *job)
{
    json_t *paths = mem_check(json_array());
    json_t *document = mem_check(json_pack(
        "{s:o, s:b, s:o, s:O}", "paths", paths, "has_mounts", !plan->has_own_users, "variables",
        list_passed_variables(&job->environment), "flags", settings->sandbox_flags));
    if (plan->has_own_users)
        add_access_checks(paths, &plan->access_checks);
    else
        add_mounts(paths, plan);

    /* P7: a sandbox too large for a message is described as wide open, so more reloads fail. */
    if (json_dumpb(document, NULL, 0, JSON_COMPACT) > MESSAGE_MAX - KIB) {
        json_array_clear(paths);
        add_path(paths, "/", "write");
    }
    return document;
}

static json_t *describe_controls(const struct plan *plan, const char *workspace, unsigned controls)
{
    json_t *described = mem_check(json_pack("{ss}", "workspace", workspace));
    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        uint64_t limit = control == CONTROL_MEMORY ? plan->memory
                         : control == CONTROL_PIDS ? plan->pids
                                                   : 0;
        if (controls & CONTROL_BIT(control))
            json_object_set_new(described, control_names[control],
                                limit ? json_integer((json_int_t)limit) : json_true());
    }
    return described;
}

json_t *description_of_controls(const struct run_settings *settings, const struct plan *plan,
                                unsigned applied)
{
    const char *workspace = workspace_names[settings->sandbox->workspace];
    return mem_check(json_pack("{sssoso}", "backend", settings->backend->name, "requested",
                               describe_controls(plan, workspace, plan_controls(plan)), "applied",
                               describe_controls(plan, workspace, applied)));
}
