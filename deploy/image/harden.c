/*
 * /postern-harden [--shell=yes|no]: the last step of an image's build. It strips the image, looks
 * again to see that nothing is left, checks that the interpreters still start, and removes itself.
 *
 * It is static and uses only libc, so it works in any base, and after the shell is gone. It is no
 * command of `postern`, which keeps it off the machines that it would ruin.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sandbox/verify/unwanted.h"

#define SELF "/postern-harden"
#define IMAGE_FILE_DIRECTORY "/etc/postern"
#define IMAGE_FILE IMAGE_FILE_DIRECTORY "/image.json"
#define CAPABILITIES "security.capability"
#define OPEN_DIRECTORIES 64

/* Those that start before the stripping must start after it. */
static const char *const programs[][2] = {
    {"postern", "--version"}, {"python3", "--version"}, {"python", "--version"},
    {"node", "--version"},    {"bun", "--version"},     {"deno", "--version"},
    {"ruby", "--version"},    {"perl", "--version"},    {"php", "--version"},
    {"java", "-version"},
};
#define PROGRAM_COUNT (sizeof programs / sizeof *programs)

struct linked_file {
    dev_t device;
    ino_t inode;
    const char *kind;
};

/* nftw passes its callback no context. */
static struct {
    bool keeps_shell;
    enum {
        SCAN,
        STRIP,
        VERIFY
    } pass;
    size_t faults;
    struct linked_file
        *linked; /* unwanted programs that have hard links, perhaps under harmless names */
    size_t linked_count;
} walk;

static bool is_mount(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static bool is_program(const struct stat *status)
{
    return S_ISREG(status->st_mode) && (status->st_mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

/* A link whose program has just been removed leads nowhere, and goes too. */
static bool may_lead_to_program(const char *link)
{
    struct stat target;
    return stat(link, &target) < 0 || is_program(&target);
}

static void add_linked(const struct stat *status, const char *kind)
{
    walk.linked = reallocarray(walk.linked, walk.linked_count + 1, sizeof *walk.linked);
    if (!walk.linked)
        err(1, "cannot list hard links");
    walk.linked[walk.linked_count++] = (struct linked_file){status->st_dev, status->st_ino, kind};
}

static const char *kind_of(const char *path, const char *name, const struct stat *status)
{
    if (S_ISDIR(status->st_mode))
        return unwanted_directory(path);
    if (S_ISLNK(status->st_mode))
        return may_lead_to_program(path) ? unwanted_program(name, walk.keeps_shell) : NULL;
    if (!is_program(status))
        return NULL;
    for (size_t i = 0; i < walk.linked_count; i++) {
        if (walk.linked[i].device == status->st_dev && walk.linked[i].inode == status->st_ino)
            return walk.linked[i].kind;
    }
    return unwanted_program(name, walk.keeps_shell);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* Counts a fault. True if this is the pass that fixes it. */
static bool found(const char *path, const char *what)
{
    if (walk.pass == VERIFY)
        warnx("%s is still there: %s", what, path);
    walk.faults++;
    return walk.pass == STRIP;
}

static int visit(const char *path, const struct stat *status, int type, struct FTW *place)
{
    /* The builder's own mounts, such as /proc and caches, are no part of the image. */
    if (place->level > 0 && is_mount(path))
        return FTW_SKIP_SUBTREE;
    if (type == FTW_DNR || type == FTW_NS)
        errx(1, "cannot read %s; run this step as root", path);

    const char *kind = kind_of(path, path + place->base, status);
    if (kind && walk.pass == SCAN && is_program(status) && status->st_nlink > 1)
        add_linked(status, kind);
    if (kind) {
        if (found(path, kind) &&
            nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_PHYS | FTW_DEPTH) != 0)
            warn("cannot remove %s", path);
        return FTW_SKIP_SUBTREE;
    }
    if (!S_ISREG(status->st_mode))
        return FTW_CONTINUE;

    const mode_t set_id = S_ISUID | S_ISGID;
    if ((status->st_mode & set_id) && found(path, "setuid or setgid file") &&
        chmod(path, status->st_mode & ALLPERMS & ~set_id) < 0)
        warn("cannot change the mode of %s", path);
    if (lgetxattr(path, CAPABILITIES, NULL, 0) >= 0 && found(path, "file capability") &&
        lremovexattr(path, CAPABILITIES) < 0)
        warn("cannot take the capabilities of %s", path);
    return FTW_CONTINUE;
}

static size_t count_faults(int pass)
{
    walk.pass = pass;
    walk.faults = 0;
    if (nftw("/", visit, OPEN_DIRECTORIES, FTW_PHYS | FTW_ACTIONRETVAL) < 0)
        err(1, "cannot search the image");
    return walk.faults;
}

static bool starts(const char *program, const char *flag)
{
    posix_spawn_file_actions_t quiet;
    if (posix_spawn_file_actions_init(&quiet) ||
        posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawn_file_actions_adddup2(&quiet, STDOUT_FILENO, STDERR_FILENO))
        errx(1, "cannot prepare to run %s", program);

    char *const words[] = {(char *)program, (char *)flag, NULL};
    pid_t pid;
    int ending = -1;
    if (posix_spawnp(&pid, program, &quiet, NULL, words, environ) == 0)
        waitpid(pid, &ending, 0);
    posix_spawn_file_actions_destroy(&quiet);
    return ending == 0;
}

static void strip(void)
{
    bool started[PROGRAM_COUNT];
    for (size_t i = 0; i < PROGRAM_COUNT; i++)
        started[i] = starts(programs[i][0], programs[i][1]);

    count_faults(SCAN);
    size_t fixed = count_faults(STRIP);
    if (count_faults(VERIFY))
        errx(1, "the image is not hardened; run this step as root, on a writable file system");

    for (size_t i = 0; i < PROGRAM_COUNT; i++) {
        if (started[i] && !starts(programs[i][0], programs[i][1]))
            errx(1,
                 "%s no longer starts; if it is a shell script, put the real program on PATH or "
                 "pass --shell=yes",
                 programs[i][0]);
    }
    if (walk.keeps_shell && access("/bin/sh", X_OK) < 0)
        errx(1, "--shell=yes, but /bin/sh is missing or was BusyBox; install dash as /bin/sh");
    printf("postern-harden: removed or disarmed %zu files, and none is left\n", fixed);
}

/* This file tells `postern verify` whether a shell was asked for. */
static void write_image_file(void)
{
    umask(S_IWGRP | S_IWOTH);
    if (mkdir(IMAGE_FILE_DIRECTORY, ACCESSPERMS) < 0 && errno != EEXIST)
        err(1, "cannot make %s", IMAGE_FILE_DIRECTORY);
    FILE *file = fopen(IMAGE_FILE, "we");
    if (!file ||
        fprintf(file, "{\"version\":1,\"shell\":%s}\n", walk.keeps_shell ? "true" : "false") < 0 ||
        fclose(file) != 0)
        err(1, "cannot write %s", IMAGE_FILE);
}

int main(int argc, char **argv)
{
    walk.keeps_shell = argc == 2 && strcmp(argv[1], "--shell=yes") == 0;
    if (argc > 2 || (argc == 2 && !walk.keeps_shell && strcmp(argv[1], "--shell=no") != 0))
        errx(2, "usage: " SELF " [--shell=yes|no]");
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel hands it over */
    if (strcmp((const char *)getauxval(AT_EXECFN), SELF) != 0)
        errx(2, "this deletes programs, so it runs only as " SELF "; COPY it there in an image");

    strip();
    write_image_file();
    if (!is_mount(SELF) && unlink(SELF) < 0)
        err(1, "cannot remove " SELF);
    return 0;
}
