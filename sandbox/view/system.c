#include "sandbox/view/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"

#define SETTINGS_DEPTH_MAX 16

/*
 * Shows the programs that the caller has installed outside the system's directories, read-only.
 * Only directories that hold programs are shown, never those beside them where tools keep
 * credentials.
 */

#define LINKS_MAX 256
#define FIRST_LINE_MAX 256

/* Where version managers keep what their shims and links lead to. */
static const struct {
    const char *variable;  /* names the directory, if it is set */
    const char *directory; /* else it is this one, under the home directory */
} managers[] = {
    {"NVM_DIR", ".nvm"},
    {"PYENV_ROOT", ".pyenv"},
    {"RBENV_ROOT", ".rbenv"},
    {"RUSTUP_HOME", ".rustup"},
    {"JAVA_HOME", ".sdkman/candidates"},
    {"GOROOT", "sdk"},
    {NULL, ".asdf"},
    {NULL, ".tool-versions"},
    {NULL, ".volta/tools"},
    {NULL, ".bun/install/global"},
    {NULL, ".local/pipx/venvs"},
    {NULL, ".local/share/pipx/venvs"},
    {NULL, ".local/share/uv/python"},
    {NULL, ".local/share/uv/tools"},
    {NULL, ".local/share/mise/installs"},
    {NULL, ".local/share/fnm/node-versions"},
    {NULL, ".local/share/claude/versions"},
};

/* What the programs in PREFIX/bin need of PREFIX. Not etc/, which may hold a registry's token. */
static const struct {
    const char *name;
    const char *only_beside; /* the mark of the one kind of prefix where it is harmless */
} beside_bin[] = {
    {"lib"},
    {"lib64"},
    {"libexec"},
    {"include"},
    {"share"},
    {"pyvenv.cfg"},
    {"conf", "release"},
    {"ssl", "conda-meta"},
    {"boot", "bin/m2.conf"},
    {"conf/logging", "bin/m2.conf"},
};

static void offer_in(struct plan *plan, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    expose_offer(plan, path);
}

static void offer_bin(struct plan *plan, const char *directory)
{
    struct error ignored;
    expose_offer(plan, directory);
    AUTO_FREE char *real = expose_resolve(plan, directory, &ignored);
    if (!real || !plan_shows(plan, real) || strcmp(basename(real), "bin") != 0)
        return;
    AUTO_FREE char *prefix = path_parent(real);
    if (plan_shows(plan, prefix) || path_is_within(plan->home, prefix))
        return;
    /* ~/.local/share is where applications keep their data, keyrings among it. */
    if (strcmp(basename(prefix), ".local") == 0) {
        offer_in(plan, prefix, "lib");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(beside_bin); i++) {
        const char *needed = beside_bin[i].only_beside;
        AUTO_FREE char *mark = path_join(prefix, needed ? needed : ".");
        if (access(mark, F_OK) == 0)
            offer_in(plan, prefix, beside_bin[i].name);
    }
}

/* Shows a program, with the package or the prefix that it is part of. */
static void offer_program(struct plan *plan, const char *path)
{
    struct error ignored;
    AUTO_FREE char *real = expose_resolve(plan, path, &ignored);
    if (!real || plan_shows(plan, real))
        return;
    AUTO_FREE char *directory = path_parent(real);
    char *packages = strstr(directory, "/node_modules/");
    if (packages) {
        packages[strlen("/node_modules")] = '\0';
        expose_offer(plan, directory);
    } else if (strcmp(basename(directory), "bin") == 0) {
        offer_bin(plan, directory);
    }
    expose_offer(plan, real);
}

static void offer_interpreter(struct plan *plan, const char *script)
{
    char line[FIRST_LINE_MAX] = "";
    AUTO_FREE char *real = realpath(script, NULL);
    /* A script that an agent can write must not decide which files are shown. */
    if (!real || !plan_shows(plan, real) || expose_is_agents(plan, real))
        return;
    AUTO_FD int fd = open(real, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 0 || strncmp(line, "#!/", 3) != 0)
        return;
    line[strcspn(line, " \t\n")] = '\0';
    AUTO_FREE char *directory = path_parent(line + 2);
    offer_bin(plan, directory);
    offer_program(plan, line + 2);
}

static bool offer_command(struct plan *plan, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct stat status;
    REQUIRE(stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0);
    offer_program(plan, path);
    offer_interpreter(plan, path);
    return true;
}

/* Installers put links in places such as ~/.local/bin. System directories are skipped. */
static void offer_links(struct plan *plan, const char *directory)
{
    AUTO_FREE char *real = realpath(directory, NULL);
    const struct mount *mount = real ? plan_mount_over(plan, real) : NULL;
    if (!mount || mount->kind != MOUNT_READ || system_has_root(mount->path))
        return;
    AUTO_DIR DIR *entries = opendir(real);
    size_t links = 0;
    for (const struct dirent *entry; entries && links < LINKS_MAX && (entry = readdir(entries));) {
        if (entry->d_type == DT_LNK)
            links += offer_command(plan, real, entry->d_name);
    }
}

/* `npm config set --global` writes inside the toolchain itself. */
static void hide_npm_settings(struct plan *plan, const char *bin)
{
    AUTO_BUF struct buf pattern = {0};
    glob_t found = {0};

    for (const char *c = bin; *c; c++)
        buf_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    buf_add_text(&pattern, "/../../*/etc/npmrc");
    if (strstr(bin, "node") && glob(buf_text(&pattern), 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            expose_blank(plan, found.gl_pathv[i]);
    }
    globfree(&found);
}

/* A variable may name any directory, so only the terminal's own entry is shown from it. */
static void offer_terminfo(struct plan *plan)
{
    const char *name = getenv("TERM");
    AUTO_FREE char *named =
        mem_format("%s:%s", getenv("TERMINFO") ?: "", getenv("TERMINFO_DIRS") ?: "");

    offer_in(plan, plan->home, ".terminfo");
    if (!name || !ascii_is_alnum(name[0]) || strchr(name, '/'))
        return;
    for (struct span rest = span_of(named); rest.len;) {
        struct span directory = span_take_until(&rest, ':');
        AUTO_FREE char *entry = mem_format("%.*s/%c/%s", SPAN_ARGS(directory), name[0], name);
        if (span_starts_with(directory, SPAN("/")))
            expose_offer(plan, entry);
    }
}

/* These may name a program that is in no directory of PATH. */
static void offer_named_programs(struct plan *plan)
{
    static const char *const variables[] = {"SHELL", "EDITOR", "VISUAL", "PAGER"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        struct span command = span_of(getenv(variables[i]));
        AUTO_FREE char *program = span_dup(span_take_until(&command, ' '));
        if (program[0] == '/')
            offer_command(plan, "/", program);
    }
}

char *tools_add(struct plan *plan, const char *command)
{
    AUTO_BUF struct buf inside = {0};
    bool is_found = !command || strchr(command, '/');

    for (size_t i = 0; i < COUNT_OF(managers); i++) {
        const char *named = managers[i].variable ? getenv(managers[i].variable) : NULL;
        offer_in(plan, plan->home, named && named[0] == '/' ? named : managers[i].directory);
    }
    buf_add_text(&inside, PLAN_PROGRAM_DIRECTORY);
    for (struct span rest = span_of(path_for_programs()); rest.len;) {
        AUTO_FREE char *directory = span_dup(span_take_until(&rest, ':'));
        buf_printf(&inside, ":%s", directory);
        if (directory[0] != '/')
            continue;
        offer_bin(plan, directory);
        offer_links(plan, directory);
        hide_npm_settings(plan, directory);
        is_found = is_found || offer_command(plan, directory, command);
    }
    if (command && strchr(command, '/'))
        offer_command(plan, plan->directory, command);
    offer_named_programs(plan);
    offer_terminfo(plan);
    return mem_strdup(buf_text(&inside));
}

/* The system's directories and settings. */

static const char *const shown[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
    /* Runtimes size their thread pools and heaps by these. */
    "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"};
static const char *const scratch[] = {"/tmp", "/var/tmp", "/run"};
static const char *const settings[] = {"/etc", "/usr/local/etc"};

bool system_has_root(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        if (path_is_within(shown[i], path))
            return true;
    }
    return false;
}

char *system_user_name(void)
{
    const struct passwd *user = getpwuid(geteuid());
    return mem_strdup(user ? user->pw_name : "agent");
}

/* It is often a link into /run. If the file is missing, the defaults apply. */
static void replace(struct plan *plan, const char *path, const char *text)
{
    char target[PATH_MAX] = "";
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return;
    plan_mount(plan, MOUNT_TEXT, real, text);
    if (readlink(path, target, sizeof target - 1) > 0) {
        struct error ignored;
        mem_free(expose_resolve(plan, path, &ignored));
    }
}

/* The caller may be known only to a directory service, which is out of reach inside. */
static void add_accounts(struct plan *plan)
{
    const struct group *group = getgrgid(getegid());
    AUTO_FREE char *groups =
        mem_format("%s:x:%u:\n%snogroup:x:65534:\n", group ? group->gr_name : "agent", getegid(),
                   getegid() ? "root:x:0:\n" : "");
    AUTO_FREE char *name = system_user_name();
    AUTO_FREE char *users = mem_format(
        "%s:x:%u:%u::%s:/bin/sh\n%snobody:x:65534:65534::/nonexistent:/bin/false\n", name,
        geteuid(), getegid(), plan->home, geteuid() ? "root:x:0:0::/root:/bin/sh\n" : "");
    replace(plan, "/etc/passwd", users);
    replace(plan, "/etc/group", groups);
}

void system_add(struct plan *plan)
{
    for (size_t i = 0; i < COUNT_OF(scratch); i++)
        plan_mount(plan, MOUNT_SCRATCH, scratch[i], NULL);
    plan_mount(plan, MOUNT_LINK, "/var/run", "../run");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        expose_offer(plan, shown[i]);

    add_accounts(plan);
    replace(plan, "/etc/resolv.conf", "nameserver " PLAN_LOOPBACK "\n");
    replace(plan, "/etc/hosts",
            PLAN_LOOPBACK " localhost localhost.localdomain " PLAN_HOST_NAME
                          "\n::1 localhost ip6-localhost\n");
    replace(plan, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static void hide_private_in(struct plan *plan, const char *directory, unsigned depth)
{
    AUTO_DIR DIR *entries = opendir(directory);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        struct stat status;
        if (entry->d_type == DT_LNK || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            fstatat(dirfd(entries), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_directory = S_ISDIR(status.st_mode);
        bool is_public = status.st_mode & (is_directory ? S_IXOTH : S_IROTH);
        if (is_public && !is_directory)
            continue;

        AUTO_FREE char *path = path_join(directory, name);
        if (is_public && depth < SETTINGS_DEPTH_MAX)
            hide_private_in(plan, path, depth + 1);
        else if ((is_directory || status.st_size) && access(path, is_directory ? X_OK : R_OK) == 0)
            expose_blank(plan, path);
    }
}

void system_hide_private(struct plan *plan)
{
    expose_hide(plan, "/etc/postern");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        hide_private_in(plan, settings[i], 0);
}
