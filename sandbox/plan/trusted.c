#include "sandbox/plan/trusted.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/spawn.h"
#include "common/writable.h"
#include "sandbox/plan/expose.h"

/* In a user namespace root's files seem to be nobody's, so these directories are always trusted. */
static const char *const system_directories[] = {"/usr/bin", "/usr/sbin", "/bin", "/nix/store"};

static char *former_path;

/* With an access list, the group's bits are the most that anyone on the list may do (acl(5)). */
static bool lets_others_write(const char *path, const struct stat *status)
{
    if (status->st_mode & S_IWOTH)
        return true;
    return (status->st_mode & S_IWGRP) &&
           (status->st_gid != 0 || getxattr(path, "system.posix_acl_access", NULL, 0) > 0);
}

static bool is_roots_step(const char *path, bool may_be_sticky)
{
    struct stat status;
    REQUIRE(stat(path, &status) == 0 && status.st_uid == 0);
    return !lets_others_write(path, &status) || (may_be_sticky && (status.st_mode & S_ISVTX));
}

bool trusted_is_roots(const char *real, enum trusted_way way)
{
    AUTO_FREE char *step = mem_strdup(real);
    REQUIRE(is_roots_step(step, false));
    while (strcmp(step, "/") != 0) {
        AUTO_FREE char *below = step;
        step = path_parent(below);
        REQUIRE(is_roots_step(step, way == TRUSTED_STICKY));
    }
    return true;
}

static bool is_in_system_directory(const char *real)
{
    for (size_t i = 0; i < COUNT_OF(system_directories); i++) {
        if (path_is_within(real, system_directories[i]))
            return true;
    }
    return false;
}

/* The owner alone does not show that no agent has written it, since root's agents write as root. */
char *trusted_find_program(const struct plan *plan, const char *name)
{
    for (struct span rest = span_of(path_for_programs()); rest.len;) {
        AUTO_FREE char *directory = span_dup(span_take_until(&rest, ':'));
        AUTO_FREE char *program = path_join(directory, name);
        if (directory[0] != '/' || access(program, X_OK) < 0 || expose_is_agents(plan, program))
            continue;
        AUTO_FREE char *real = writable_resolve(writable_past(), program);
        if (real && !expose_is_agents(plan, real) &&
            (is_in_system_directory(real) || trusted_is_roots(real, TRUSTED_STICKY)))
            return TAKE(real);
    }
    return NULL;
}

/* The real path, for mem_free, if root alone can change it; or NULL. */
static char *resolve(const char *path)
{
    AUTO_FREE char *real = path[0] == '/' ? realpath(path, NULL) : NULL;
    return real && trusted_is_roots(real, TRUSTED_CLOSED) ? TAKE(real) : NULL;
}

bool trusted_check_programs(struct error *err)
{
    static const char *const names[] = {"postern", "postern-broker", "postern-proxy"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = i ? spawn_locate(names[i], err) : spawn_own_path(err);
        TRY(path);
        AUTO_FREE char *real = resolve(path);
        if (!real)
            return FAIL(err, "others than root can change %s; install it in a system directory",
                        path);
    }
    return true;
}

bool trusted_narrow(struct error *err)
{
    AUTO_BUF struct buf kept = {0};

    TRY(trusted_check_programs(err));
    former_path = mem_strdup(path_for_programs());
    for (struct span rest = span_of(former_path); rest.len;) {
        AUTO_FREE char *directory = span_dup(span_take_until(&rest, ':'));
        AUTO_FREE char *real = resolve(directory);
        if (real && !strchr(real, ':'))
            buf_printf(&kept, "%s%s", buf_len(&kept) ? ":" : "", real);
    }
    /* An empty one would mean the working directory. */
    return setenv("PATH", buf_len(&kept) ? buf_text(&kept) : "/usr/bin", true) == 0 ||
           FAIL_ERRNO(err, "cannot set PATH");
}

const char *trusted_former_path(void)
{
    return former_path;
}
