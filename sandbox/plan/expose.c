#include "sandbox/plan/expose.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/writable.h"

static bool is_in_workspace(const struct plan *plan, const char *path)
{
    /* With no workspace, the command starts in its home. */
    return plan->directory && strcmp(plan->directory, plan->home) != 0 &&
           path_is_within(path, plan->directory);
}

bool expose_is_agents(const struct plan *plan, const char *path)
{
    return plan_lets_write(plan, path) || is_in_workspace(plan, path) ||
           writable_root_of(writable_past(), path);
}

bool expose_check_links(const struct plan *plan, const char *path, struct error *err)
{
    AUTO_STRLIST struct strlist links = {0};
    mem_free(path_trace_links(path, &links));
    for (size_t i = 0; i < links.count; i += 2) {
        if (expose_is_agents(plan, links.items[i]))
            return FAIL(err,
                        "%s is a link that an agent can change, or can have changed; check where "
                        "it leads, and name that path in place of %s",
                        links.items[i], path);
    }
    return true;
}

char *expose_resolve(struct plan *plan, const char *path, struct error *err)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    if (!real) {
        error_format(err, "cannot show %s: %s; make it first, or leave it out", path,
                     strerror(errno));
        return NULL;
    }
    for (size_t i = 0; i < links.count; i += 2) {
        if (expose_is_agents(plan, links.items[i]) && !plan_lets_write(plan, real)) {
            error_format(err,
                         "%s is a link to %s, and an agent can have made it; if you mean that "
                         "path, name it yourself",
                         links.items[i], real);
            return NULL;
        }
    }
    for (size_t i = 0; i < links.count; i += 2) {
        if (!path_is_within(links.items[i], "/proc") && !path_is_within(links.items[i], "/dev"))
            plan_mount(plan, MOUNT_LINK, links.items[i], links.items[i + 1]);
    }
    return TAKE(real);
}

void expose_offer(struct plan *plan, const char *path)
{
    struct error ignored;
    AUTO_FREE char *real = expose_resolve(plan, path, &ignored);
    if (!real || plan_shows(plan, real) || path_is_within(real, "/proc") ||
        path_is_within(real, "/dev"))
        return;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct mount *mount = &plan->mounts[i];
        bool is_private = mount->kind == MOUNT_SCRATCH || strcmp(mount->path, plan->home) == 0;
        if ((is_private && path_is_within(mount->path, real)) ||
            (mount->kind == MOUNT_HIDDEN && path_is_within(real, mount->path)))
            return;
    }
    plan_mount(plan, MOUNT_READ, real, real);
}

void expose_pin_above(struct plan *plan, const char *real)
{
    AUTO_FREE char *directory = path_parent(real);
    while (strcmp(directory, "/") != 0) {
        if (plan_lets_write(plan, directory))
            plan_mount(plan, MOUNT_WRITE, directory, directory);
        AUTO_FREE char *below = directory;
        directory = path_parent(below);
    }
}

void expose_protect(struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real || !plan_shows(plan, real))
        return;
    if (plan_lets_write(plan, real))
        plan_mount(plan, MOUNT_READ, real, real);
    expose_pin_above(plan, real);
    for (size_t i = 0; i < plan->mount_count; i++) {
        struct mount *mount = &plan->mounts[i];
        if (path_is_within(mount->path, real) && plan_lets_write(plan, mount->path))
            mount->kind = MOUNT_READ;
    }
}

static bool blank(struct plan *plan, const char *real)
{
    struct stat status;
    REQUIRE(real && plan_shows(plan, real) && stat(real, &status) == 0);
    /* A hidden directory may need mount points inside it, which only bwrap can make. */
    if (S_ISDIR(status.st_mode))
        plan_mount(plan, MOUNT_HIDDEN, real, NULL);
    else
        plan_mount_late(plan, MOUNT_TEXT, real, NULL);
    return true;
}

void expose_blank(struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    blank(plan, real);
}

/* A mount below a hidden directory would show part of it. Only the workspace may do that. */
static void drop_mounts_under(struct plan *plan, const char *real)
{
    bool keeps_workspace = !is_in_workspace(plan, real);
    for (size_t i = plan->mount_count; i-- > 0;) {
        struct mount *mount = &plan->mounts[i];
        if (!path_is_within(mount->path, real) || strcmp(mount->path, real) == 0 ||
            (keeps_workspace && is_in_workspace(plan, mount->path)))
            continue;
        bool is_blank =
            mount->kind == MOUNT_HIDDEN || (mount->kind == MOUNT_TEXT && !mount->source[0]);
        if (is_blank || plan_shows(plan, mount->path))
            plan_unmount(plan, mount->path);
    }
}

void expose_hide(struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (real)
        drop_mounts_under(plan, real);
    if (blank(plan, real))
        expose_pin_above(plan, real);
}

void expose_drop_needless_links(struct plan *plan)
{
    for (size_t i = plan->mount_count; i-- > 0;) {
        struct mount *mount = &plan->mounts[i];
        AUTO_FREE char *parent = path_parent(mount->path);
        if (mount->kind == MOUNT_LINK && !mount->is_late && plan_shows(plan, parent))
            plan_unmount(plan, mount->path);
    }
}
