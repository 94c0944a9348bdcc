/* The image layer: what the agent finds to run outside its workspace. */
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "sandbox/verify/probes.h"
#include "sandbox/verify/unwanted.h"
#include "sandbox/verify/walk.h"

#define IMAGE_INFO "/etc/postern/image.json"

struct inventory {
    const char *workspace;
    bool keeps_shell;
    size_t programs;
    struct verify_check tools, privileges;
};

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

static bool visit(void *context, const char *path, const struct stat *status)
{
    struct inventory *inventory = context;
    const char *kind = NULL;

    if (path[1] && strcmp(path, inventory->workspace) == 0)
        return false;
    if (S_ISDIR(status->st_mode)) {
        kind = unwanted_directory(path);
    } else if (is_program(path)) {
        inventory->programs++;
        kind = unwanted_program(basename(path), inventory->keeps_shell);
    }
    if (kind)
        check_fault(&inventory->tools, "%s is a %s", path, kind);
    if (S_ISREG(status->st_mode) && (status->st_mode & (S_ISUID | S_ISGID)))
        check_fault(&inventory->privileges, "%s is setuid or setgid", path);
    if (S_ISREG(status->st_mode) && lgetxattr(path, "security.capability", NULL, 0) >= 0)
        check_fault(&inventory->privileges, "%s has capabilities", path);
    return !kind;
}

void probe_image(const json_t *parameters, json_t *checks)
{
    struct verify_check root = {"image", "root"};
    struct statvfs mount;
    if (!probes_are_in_container(parameters)) {
        check_skip(&root, checks, "the sandbox shows this machine's own programs, not an image");
        return;
    }
    if (statvfs("/", &mount) < 0 || !(mount.f_flag & ST_RDONLY))
        check_fault(&root, "/ is mounted writable");
    check_end(&root, checks, "/ is mounted read-only");

    json_auto_t *info = json_load_file(IMAGE_INFO, 0, NULL);
    struct inventory inventory = {
        .workspace = probes_text(parameters, "workspace"),
        .keeps_shell = json_integer_value(json_object_get(info, "version")) == 1 &&
                       json_is_true(json_object_get(info, "shell")),
        .tools = {"image", "tools"},
        .privileges = {"image", "setuid"},
    };
    if (!walk_tree("/", visit, &inventory))
        check_fault(&inventory.tools, "there are over %d files to look at", WALK_ENTRIES_MAX);
    check_end(&inventory.tools, checks, "none of %zu programs is a compiler, package manager%s",
              inventory.programs,
              inventory.keeps_shell ? " or network tool; a shell was asked for"
                                    : ", network tool or shell");
    check_end(&inventory.privileges, checks, "no file is setuid or setgid, or has capabilities");
}
